"""The input of one request: pixels, or image files."""

import io
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract import wire
from boxcar.transport.frames import Pixels
from boxcar.transport.gpu_frames import GpuFrame
from boxcar.transport.pixels import Size, write_pixels

if TYPE_CHECKING:
    from boxcar.contract.references import Segment

JPEG_QUALITY = 95


class PixelPayload:
    """Frames, each with the size that it travels at. Those of another size are resized on their way out.

    A tensor holds frames of one size, so `shape` describes only a payload that came from `by_size`.
    """

    input_name, datatype, model_suffix = wire.IMAGES, "UINT8", ""

    def __init__(
        self, frames: Sequence[Pixels], sizes_hw: Sequence[Size], segment: "Segment | None" = None
    ) -> None:
        self.frames = frames
        self.sizes_hw = sizes_hw
        self.segment = segment
        """Where the frames already lie, as `write_to` laid them out."""
        self.shape: tuple[int, ...] = (len(frames), *sizes_hw[0], 3)
        self.layout: list[tuple[int, int, int]] = []
        """Each frame's offset, height and width."""
        self.nbytes = 0
        for height, width in sizes_hw:
            self.layout.append((self.nbytes, height, width))
            self.nbytes += height * width * 3

    def by_size(self) -> Iterator[tuple[list[int], "PixelPayload"]]:
        """The frames of each size, with their positions in this payload."""
        for size in dict.fromkeys(self.sizes_hw):
            rows = [row for row, each in enumerate(self.sizes_hw) if each == size]
            yield rows, PixelPayload([self.frames[row] for row in rows], [size] * len(rows))

    def pieces(self) -> list[bytes | memoryview]:
        return [self.packed(row).data.cast("B") for row in range(len(self.frames))]

    def write_to(self, memory: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Lay the frames out one after the other, and return a view of each."""
        views: list[NDArray[np.uint8]] = []
        for frame, (offset, height, width) in zip(self.frames, self.layout, strict=True):
            views.append(np.ndarray((height, width, 3), np.uint8, memory, offset))
            write_pixels(_on_host(frame), views[-1])
        return views

    def packed(self, row: int) -> NDArray[np.uint8]:
        """One frame as it travels. It is copied only if it has to be."""
        pixels, shape = _on_host(self.frames[row]), (*self.sizes_hw[row], 3)
        if pixels.shape == shape and pixels.flags.c_contiguous:
            return pixels
        write_pixels(pixels, target := np.empty(shape, np.uint8))
        return target

    def as_jpeg(self) -> "FilePayload":
        files = [io.BytesIO() for _ in self.frames]
        for row, file in enumerate(files):
            Image.fromarray(self.packed(row)).save(file, "JPEG", quality=JPEG_QUALITY)
        return FilePayload([file.getvalue() for file in files])


class FilePayload:
    input_name, datatype, model_suffix = wire.ENCODED, "BYTES", wire.ENCODED_SUFFIX

    def __init__(self, files: Sequence[bytes]) -> None:
        self._files = files
        self.shape: tuple[int, ...] = (len(files), 1)
        self.nbytes = sum(4 + len(file) for file in files)

    def pieces(self) -> list[bytes | memoryview]:
        """Triton's BYTES layout: each element follows its length."""
        return [piece for file in self._files for piece in (struct.pack("<I", len(file)), file)]

    def write_to(self, memory: NDArray[np.uint8]) -> None:
        np.concatenate([np.frombuffer(piece, np.uint8) for piece in self.pieces()], out=memory[: self.nbytes])


Payload = PixelPayload | FilePayload


def _on_host(frame: Pixels) -> NDArray[np.uint8]:
    return frame.on_host() if isinstance(frame, GpuFrame) else frame
