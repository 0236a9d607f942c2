"""Frames divided into the requests that one model accepts, and its answers turned back."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxcar.contract import wire
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.geometry import Canvas
from boxcar.contract.images import open_image, upright_size
from boxcar.results.detections import Detections, unpack
from boxcar.transport.frames import File, Frame
from boxcar.transport.gpu_frames import GpuFrame
from boxcar.transport.link import Outputs
from boxcar.transport.payloads import FilePayload, Payload, PixelPayload

MAX_REQUEST_BYTES = 63 << 20
"""Triton takes HTTP bodies of up to 64 MiB. A frame that is larger than this travels alone."""

Size = tuple[int, int]


@dataclass
class Batch:
    """The frames of one request: all files, or all pixels that travel at `sent_hw`."""

    info: wire.ModelInfo
    sent_hw: Size | None
    frames: dict[int, Frame] = field(default_factory=dict)
    """By position in the call."""
    nbytes: int = 0

    def load(self) -> tuple[Payload, list[Size]]:
        """What to send, and each source frame's upright size."""
        if self.sent_hw is None:
            files = [_read(frame, self.info) for frame in self.frames.values() if isinstance(frame, File)]
            return FilePayload([content for content, _ in files]), [size for _, size in files]
        pixels = [frame for frame in self.frames.values() if not isinstance(frame, File)]
        return PixelPayload(pixels, self.sent_hw), [(frame.shape[0], frame.shape[1]) for frame in pixels]

    def detections(
        self, outputs: Outputs, sizes_hw: list[Size], given: Sequence[Any]
    ) -> dict[int, Detections]:
        """`given` is all of the call's frames, as the caller passed them."""
        if self.sent_hw and sizes_hw.count(self.sent_hw) < len(sizes_hw):
            outputs = _enlarged(outputs, self.sent_hw, sizes_hw)
        pictures = [given[position] for position in self.frames]
        return dict(zip(self.frames, unpack(outputs, self.info, sizes_hw, pictures), strict=True))


def plan(frames: Iterable[tuple[int, Frame]], info: wire.ModelInfo, *, shrink: bool) -> Iterator[Batch]:
    """Group numbered frames by the size that they travel at, within the model's and Triton's limits."""
    filling: dict[tuple[Size | None, int | None], Batch] = {}
    for position, frame in frames:
        sent_hw, nbytes = _measure(frame, info.canvas, shrink=shrink)
        group = sent_hw, frame.device_id if isinstance(frame, GpuFrame) else None
        batch = filling.get(group)
        if batch is None or len(batch.frames) == info.max_batch or batch.nbytes + nbytes > MAX_REQUEST_BYTES:
            if batch:
                yield batch
            batch = filling[group] = Batch(info, sent_hw)
        batch.frames[position] = frame
        batch.nbytes += nbytes
    yield from filling.values()


@functools.lru_cache(maxsize=1024)
def shrunk_size(canvas: Canvas, height: int, width: int) -> Size:
    """The smallest size at which a frame gives the network the very same input."""
    placement = canvas.place(height, width)
    smaller = placement.height * placement.width < height * width
    same_input = canvas.resize != "torchvision" and canvas.place(*placement[:2]) == placement
    return (placement.height, placement.width) if smaller and same_input else (height, width)


def _measure(frame: Frame, canvas: Canvas, *, shrink: bool) -> tuple[Size | None, int]:
    if isinstance(frame, File):
        return None, frame.nbytes
    height, width = frame.shape[:2]
    if shrink and not isinstance(frame, GpuFrame):
        height, width = shrunk_size(canvas, height, width)
    return (height, width), height * width * 3


def _read(file: File, info: wire.ModelInfo) -> tuple[bytes, Size]:
    if file.nbytes > info.max_bytes:
        raise InvalidInputError(f"the file has {file.nbytes:,} bytes, and the limit is {info.max_bytes:,}")
    content = file.read()
    return content, upright_size(open_image(content, max_pixels=info.max_pixels))


def _enlarged(outputs: Outputs, sent_hw: Size, sizes_hw: list[Size]) -> Outputs:
    """Boxes and keypoints in the pixels of the frames before they were shrunk."""
    # In float64, so that a box on the sent frame's edge lands exactly on the source's.
    scale_xy = (np.array(sizes_hw) / sent_hw)[:, None, ::-1]
    boxes = outputs[wire.BOXES] * np.concatenate([scale_xy, scale_xy], axis=-1)
    enlarged = {**outputs, wire.BOXES: boxes.astype(np.float32)}
    if wire.KEYPOINTS in outputs:
        keypoints = enlarged[wire.KEYPOINTS] = outputs[wire.KEYPOINTS].copy()
        keypoints[..., :2] *= scale_xy[:, None]
    return enlarged
