"""What serving.py measures against, on the same Triton and through the stock tritonclient.

The usual set-up: the client decodes, letterboxes and sends FP32, gets the raw head, and runs NMS.
The floor: a Python model that does nothing, given a frame through system shared memory.
"""

import contextlib
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import tritonclient.grpc as triton
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar.contract.geometry import Placement
from boxcar_build.repository.step_configs import declare
from boxcar_server.arrays import Array
from boxcar_server.published import Tensor
from boxcar_server.spec import BACKBONE, Spec

RAW_HEAD, NOTHING = "raw_head", "nothing"
TRITON_FLAGS: tuple[str, ...] = ("--disable-auto-complete-config",)

Found = tuple[Array, Array, Array, list[Array]]
"""One photo's boxes, scores, class ids and masks."""
Detect = Callable[[Sequence[bytes]], list[Found]]


def write_raw_head(repository: Path, spec: Spec, networks: Path) -> None:
    """With the batch limit and the instances of the fused detector whose engine it borrows."""
    network = spec.networks[BACKBONE]
    config = ModelConfig(
        name=RAW_HEAD,
        max_batch_size=spec.limits.max_batch,
        input=[declare(Tensor(name, "float32", shape)) for name, shape in network.inputs.items()],
        output=[declare(Tensor(name, "float32", shape)) for name, shape in network.outputs.items()],
        instance_group=[{"count": spec.serving.instance_count, "kind": f"KIND_{spec.device.upper()}"}],
        dynamic_batching={},
    )
    config.parameters["networks"].string_value = str(networks)
    _write(repository, config)


def write_nothing(repository: Path) -> None:
    config = ModelConfig(
        name=NOTHING,
        max_batch_size=1,
        input=[declare(Tensor("images", "uint8", (-1, -1, 3)))],
        output=[declare(Tensor("count", "int32", (1,)))],
        instance_group=[{"count": 1, "kind": "KIND_CPU"}],
    )
    _write(repository, config)


def _write(repository: Path, config: ModelConfig) -> None:
    config.backend = "python"
    folder = repository / config.name
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(text_format.MessageToString(config))
    shutil.copy(Path(__file__).parent / "peer_models" / f"{config.name}.py", folder / "1" / "model.py")


@contextlib.contextmanager
def nothing_client(url: str, frame_shape: tuple[int, ...]) -> Iterator[Callable[[Sequence[Array]], Array]]:
    """For one sender. As with our client, each request begins by copying its frame into the region."""
    nbytes = int(np.prod(frame_shape))
    memory = SharedMemory(create=True, size=nbytes)
    images = triton.InferInput("images", (1, *frame_shape), "UINT8").set_shared_memory(memory.name, nbytes)

    def send(frames: Sequence[Array]) -> Array:
        np.ndarray(frame_shape, np.uint8, memory.buf)[...] = frames[0]
        return client.infer(NOTHING, [images], client_timeout=60).as_numpy("count")

    with contextlib.ExitStack() as stack:
        stack.callback(memory.unlink)
        client = stack.enter_context(triton.InferenceServerClient(urlsplit(url).netloc))
        client.register_system_shared_memory(memory.name, f"/{memory.name}", nbytes)
        stack.callback(client.unregister_system_shared_memory, memory.name)
        yield send


@contextlib.contextmanager
def usual_client(url: str, spec: Spec) -> Iterator[Detect]:
    cv2.setNumThreads(1)  # the client processes already fill the cores
    with triton.InferenceServerClient(urlsplit(url).netloc) as client:
        yield functools.partial(_detect, client, spec)


def _detect(client: triton.InferenceServerClient, spec: Spec, files: Sequence[bytes]) -> list[Found]:
    pixels = np.empty((len(files), 3, spec.input.height, spec.input.width), np.float32)
    photos: list[Array] = [cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR) for file in files]
    places = [_letterbox(photo, spec, planes) for photo, planes in zip(photos, pixels, strict=True)]
    request = triton.InferInput("pixels", pixels.shape, "FP32").set_data_from_numpy(pixels)
    result = client.infer(RAW_HEAD, [request], client_timeout=120)
    rows, prototypes = result.as_numpy("rows"), result.as_numpy("prototypes")
    found = []
    for index, (photo, place) in enumerate(zip(photos, places, strict=True)):
        boxes_xyxy, scores, class_ids, coefficients = _suppress(rows[index], spec)
        masks = [] if prototypes is None else _masks(prototypes[index], coefficients, boxes_xyxy, spec)
        size_wh = np.tile(photo.shape[1::-1], 2)
        boxes_xyxy = (boxes_xyxy - (place.left, place.top) * 2) * size_wh / ((place.width, place.height) * 2)
        found.append((boxes_xyxy.clip(0, size_wh), scores, class_ids, masks))
    return found


def _letterbox(photo_bgr: Array, spec: Spec, planes: Array) -> Placement:
    height, width, top, left = place = spec.input.canvas.place(*photo_bgr.shape[:2])
    if photo_bgr.shape[:2] != (height, width):
        photo_bgr = cv2.resize(photo_bgr, (width, height))
    planes[:, :top] = planes[:, top + height :] = 114 / 255
    planes[..., :left] = planes[..., left + width :] = 114 / 255
    for plane, channel in zip(planes, cv2.split(photo_bgr)[::-1], strict=True):
        np.multiply(channel, np.float32(1 / 255), out=plane[top : top + height, left : left + width])
    return place


def _suppress(rows: Array, spec: Spec) -> tuple[Array, Array, Array, Array]:
    """Only the columns that pass the threshold are looked at twice."""
    end, rules = 4 + len(spec.labels), spec.defaults
    best = rows[4:end].max(axis=0)
    passed = np.flatnonzero(best > rules.score_threshold)
    rows, scores = rows[:, passed].T, best[passed]
    class_ids = rows[:, 4:end].argmax(axis=1)
    boxes: Array = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    kept: Array = cv2.dnn.NMSBoxesBatched(
        boxes, scores, class_ids, rules.score_threshold, rules.iou_threshold
    )
    kept = np.array(kept, int)[: spec.limits.max_detections]
    boxes[:, 2:] += boxes[:, :2]
    return boxes[kept], scores[kept], class_ids[kept], rows[kept, end:]


def _masks(prototypes: Array, coefficients: Array, boxes_xyxy: Array, spec: Spec) -> list[Array]:
    """What Boxcar returns, a small square a box, and from no more of the prototypes than the box covers."""
    stride, side = spec.input.width / prototypes.shape[2], spec.mask_size
    cells = (boxes_xyxy / stride).clip(0, prototypes.shape[2] - 1).astype(int)
    masks = []
    for weights, (left, top, right, bottom) in zip(coefficients, cells, strict=True):
        logits = np.einsum("c,chw->hw", weights, prototypes[:, top : bottom + 1, left : right + 1])
        masks.append((255 / (1 + np.exp(-cv2.resize(logits, (side, side))))).astype(np.uint8))
    return masks
