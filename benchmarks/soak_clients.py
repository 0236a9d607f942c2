"""The soak's well-behaved clients: one for each way in, each with its own photos, size and thresholds."""

import io
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import traffic
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from numpy.typing import NDArray
from PIL import Image
from tritonclient.utils import InferenceServerException

from boxcar import BoxcarError, Client, Detections
from boxcar.contract import wire
from boxcar.contract.cuda import cupy

VIDEO_FRAMES = 48


class Sender:
    """A stock gRPC client. Its photos are first sent alone, for the answers that others must match."""

    def __init__(self, number: int, target: traffic.Target, paths: Sequence[Path]) -> None:
        self.target, self.random = target, np.random.default_rng(number)
        self.stock = triton.InferenceServerClient(target.address)
        self.has_shown_a_fault = False
        self.rules = {"score": 0.15 + 0.02 * (number % 16), "iou": 0.45 + 0.05 * (number % 5)}
        photos: list[Any] = [traffic.load(path, (256 + 6 * number, 192 + 4 * number)) for path in paths]
        self.frames = {wire.IMAGES: np.stack(photos), wire.ENCODED: np.array([*map(_jpeg, photos)], object)}
        self.connect()
        self.own = {
            kind: [self.call(kind, frames[index : index + 1], masks=True)[0] for index in range(len(frames))]
            for kind, frames in self.frames.items()
        }

    def connect(self) -> None:
        return

    def call(self, kind: str, frames: NDArray[Any], *, masks: bool) -> list[traffic.Answer]:
        return self._call_stock(triton, self.stock, kind, frames, masks)

    def send_good(self, most: int) -> list[str]:
        """One request in six carries JPEG files, and one in four asks for masks."""
        kind = wire.ENCODED if self.random.random() < 1 / 6 else wire.IMAGES
        size = min(most, self.random.integers(self.target.info.max_batch) + 1)
        chosen = self.random.integers(len(self.own[kind]), size=size)
        try:
            answers = self.call(kind, self.frames[kind][chosen], masks=self.random.random() < 1 / 4)
        except (InferenceServerException, BoxcarError) as error:
            return [] if traffic.is_busy(error) else [f"good request failed: {error}"] * size
        return [
            self.judge(answer, self.own[kind][index]) for answer, index in zip(answers, chosen, strict=True)
        ]

    def send_malformed(self) -> str:
        frame, (file,) = self.frames[wire.IMAGES][:1], self.frames[wire.ENCODED][0]
        faults: list[tuple[str, NDArray[Any], dict[str, Any]]] = [
            (wire.ENCODED, np.array([[file[: len(file) // 2]]], object), {}),
            (wire.ENCODED, np.array([[b"no image"]], object), {}),
            (wire.ENCODED, np.array([[b""]], object), {}),
            (wire.IMAGES, frame, {"score_threshold": 1.5}),
            (wire.IMAGES, frame, {"classes": "cat"}),
            (wire.IMAGES, frame.astype(np.int8), {}),
        ]
        number = self.random.integers(len(faults))
        kind, frames, parameters = faults[number]
        try:
            self._call_stock(triton, self.stock, kind, frames, False, **parameters)
        except InferenceServerException as error:
            is_refusal = "INVALID_ARGUMENT" in error.status() or traffic.is_busy(error)
            return "refused" if is_refusal else f"fault {number} got: {error}"
        return f"fault {number} was answered"

    def judge(self, answer: traffic.Answer, own: traffic.Answer) -> str:
        verdict = traffic.judge(answer, own, **self.rules)
        if verdict == "wrong" and not self.has_shown_a_fault:
            self.has_shown_a_fault = True
            print(f"{type(self).__name__}, {self.rules}:\n got {answer[:3]}\n alone {own[:3]}")
        return verdict

    def _call_stock(
        self, protocol: Any, client: Any, kind: str, frames: NDArray[Any], masks: bool, **parameters: Any
    ) -> list[traffic.Answer]:
        result = client.infer(
            self.target.name + (wire.ENCODED_SUFFIX if kind == wire.ENCODED else ""),
            [traffic.tensor(kind, frames, protocol)],
            outputs=traffic.outputs(protocol, masks=masks and self.target.info.mask_size > 0),
            parameters={
                "score_threshold": self.rules["score"],
                "iou_threshold": self.rules["iou"],
                **parameters,
            },
            **({"client_timeout": 60} if protocol is triton else {}),
        )
        return traffic.answers(result)


class OverHttp(Sender):
    def connect(self) -> None:
        self.http = triton_http.InferenceServerClient(self.target.http_address)

    def call(self, kind: str, frames: NDArray[Any], *, masks: bool) -> list[traffic.Answer]:
        return self._call_stock(triton_http, self.http, kind, frames, masks)


class ByReference(Sender):
    transport = "auto"

    def connect(self) -> None:
        self.client = Client(f"grpc://{self.target.address}", name=self.target.name, transport=self.transport)

    def call(self, kind: str, frames: NDArray[Any], *, masks: bool) -> list[traffic.Answer]:
        given = frames[:, 0] if kind == wire.ENCODED else self.placed(frames)
        return list(map(_as_answer, self.client.detect_batch(list(given), masks=masks, **self.rules)))

    def placed(self, frames: NDArray[np.uint8]) -> Any:
        return frames


class InSharedMemory(ByReference):
    transport = "shm"


class InGpuMemory(ByReference):
    transport = "cuda_shm"

    def placed(self, frames: NDArray[np.uint8]) -> Any:
        return cupy().asarray(frames)


class AsPackets(ByReference):
    """Half of its frames come from a video of its photos."""

    transport = "packets"

    def connect(self) -> None:
        super().connect()
        self.video = tempfile.NamedTemporaryFile(suffix=".mp4")  # noqa: SIM115
        with av.open(self.video.name, "w") as container:
            stream = container.add_stream("libx264", 30, {"g": "16"})
            stream.height, stream.width = self.frames[wire.IMAGES].shape[1:3]
            for pixels in itertools.islice(itertools.cycle(self.frames[wire.IMAGES]), VIDEO_FRAMES):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode(None))
        self.played = self._play()

    def send_good(self, most: int) -> list[str]:
        if most < VIDEO_FRAMES or self.random.random() > 0.1:
            return super().send_good(most)
        return [self.judge(answer, own) for answer, own in zip(self._play(), self.played, strict=True)]

    def _play(self) -> list[traffic.Answer]:
        return [_as_answer(result.detections) for result in self.client.stream(self.video.name, **self.rules)]


ROUTES = {
    "grpc": Sender,
    "http": OverHttp,
    "reference": ByReference,
    "shm": InSharedMemory,
    "cuda_shm": InGpuMemory,
    "packets": AsPackets,
}


def _as_answer(found: Detections) -> traffic.Answer:
    return traffic.Answer(found.boxes_xyxy, found.scores, found.class_ids, found.box_masks)


def _jpeg(photo: Image.Image) -> list[bytes]:
    photo.save(file := io.BytesIO(), "JPEG", quality=90)
    return [file.getvalue()]
