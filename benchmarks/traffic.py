"""What soak.py and overload.py share: their target, their photos and how an answer is judged.

Refusals are counted with the stock tritonclient, as Boxcar's client would hide them by retrying.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
from collections.abc import Iterator
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import tritonclient.grpc as triton
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract import wire
from boxcar.contract.errors import BUSY

SCORE_TOLERANCE = 0.03
BOX_TOLERANCE_PX = 2
MASK_TOLERANCE = 16
OUTPUTS = (wire.COUNT, wire.BOXES, wire.SCORES, wire.CLASSES)


class Target(NamedTuple):
    address: str
    name: str
    info: wire.ModelInfo
    pid: int | None
    http_address: str | None = None
    metrics_url: str | None = None


class Answer(NamedTuple):
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]
    masks: NDArray[np.uint8] | None = None


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--model", help="build and serve this model")
    where.add_argument("--url", help="or use a running server, such as grpc://localhost:8001")
    parser.add_argument("--topology", choices=["ensemble", "fused"], default="fused", help="with --model")
    parser.add_argument("--name", default=wire.DEFAULT_NAME)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of photos")


@contextlib.contextmanager
def target_of(arguments: argparse.Namespace) -> Iterator[Target]:
    with contextlib.ExitStack() as stack:
        url, pid, http, metrics = arguments.url, None, None, None
        if arguments.model:
            from boxcar_build import build, serve

            repository = Path(stack.enter_context(tempfile.TemporaryDirectory()), "repository")
            build(arguments.model, repository, name=arguments.name, topology=arguments.topology)
            server = stack.enter_context(serve(repository))
            url, pid, http = server.grpc_url, server.pid, urlsplit(server.http_url).netloc
            metrics = server.metrics_url
        address = urlsplit(url).netloc
        with triton.InferenceServerClient(address) as client:
            config = client.get_model_config(arguments.name).config
        info = wire.info_from_json(config.parameters[wire.INFO_PARAMETER].string_value)
        yield Target(address, arguments.name, info, pid, http, metrics)
        if pid and server.pid != pid:
            raise SystemExit("FAILED: a model process died, and Triton was restarted")


def photos_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def load(path: Path, size_wh: tuple[int, int]) -> Image.Image:
    with Image.open(path) as photo:
        return photo.convert("RGB").resize(size_wh)


def tensor(name: str, array: NDArray[Any], protocol: Any = triton) -> Any:
    datatype = "BYTES" if array.dtype == object else triton.np_to_triton_dtype(array.dtype)
    return protocol.InferInput(name, array.shape, datatype).set_data_from_numpy(array)


def outputs(protocol: Any = triton, *, masks: bool = False) -> list[Any]:
    return [protocol.InferRequestedOutput(name) for name in (*OUTPUTS, *([wire.MASKS] if masks else []))]


def is_busy(error: Exception) -> bool:
    return "maximum queue size" in str(error) or BUSY in str(error)


def answers(result: triton.InferResult) -> list[Answer]:
    counts, *columns = (result.as_numpy(name) for name in (*OUTPUTS, wire.MASKS))
    return [
        Answer(*(column[frame, :count] for column in columns if column is not None))
        for frame, (count,) in enumerate(counts)
    ]


def judge(answer: Answer, own: Answer, *, score: float, iou: float) -> str:
    """Compare with the answer that the same photo got alone: "same", "tie" or "wrong".

    FP16 rounds differently in another batch. That can move a score across the threshold, or change
    which of two overlapping boxes suppresses the other: a tie. Nothing else may differ.
    """
    if (answer.scores <= np.float32(score)).any():
        return "wrong"
    if (
        np.array_equal(answer.classes, own.classes)
        and (abs(answer.scores - own.scores) <= SCORE_TOLERANCE).all()
        and (abs(answer.boxes - own.boxes) <= BOX_TOLERANCE_PX).all()
    ):
        if answer.masks is None or not len(answer.masks):
            return "same"
        return "same" if abs(answer.masks.astype(int) - own.masks).mean() <= MASK_TOLERANCE else "wrong"
    return "tie" if _covers(answer, own, score, iou) and _covers(own, answer, score, iou) else "wrong"


def _covers(one: Answer, other: Answer, score: float, iou: float) -> bool:
    """Whether each of the other's clear detections is in `one`, or lies under a box there that is as good."""
    clear = other.scores > score + SCORE_TOLERANCE
    boxes, scores = other.boxes[clear, None], other.scores[clear, None]
    sides = np.minimum(boxes[..., 2:], one.boxes[:, 2:]) - np.maximum(boxes[..., :2], one.boxes[:, :2])
    shared = sides.clip(0).prod(-1)
    overlapping = shared >= (iou - 0.15) * (_area(boxes) + _area(one.boxes) - shared)
    return bool((overlapping & (one.scores >= scores - SCORE_TOLERANCE)).any(axis=1).all())


def _area(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def process_context() -> BaseContext:
    """gRPC in use does not survive a fork, so workers come from a process that only imported it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["boxcar", "av", "psutil", "tritonclient.grpc.aio"])
    return context
