"""The input tensor of one request: pixels of one size, or image files."""

import io
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract import wire
from boxcar.transport.frames import Pixels
from boxcar.transport.gpu_frames import GpuFrame

JPEG_QUALITY = 95


class PixelPayload:
    """Frames that travel at `size_hw`. Those of another size are resized on their way out."""

    input_name, datatype, model_suffix = wire.IMAGES, "UINT8", ""

    def __init__(self, frames: Sequence[Pixels], size_hw: tuple[int, int]) -> None:
        self.frames = frames
        self.size_hw = size_hw
        self.shape: tuple[int, ...] = (len(frames), *size_hw, 3)
        self.nbytes = len(frames) * size_hw[0] * size_hw[1] * 3

    def pieces(self) -> list[bytes | memoryview]:
        return [np.ascontiguousarray(self.on_host(frame)).data.cast("B") for frame in self.frames]

    def write_to(self, memory: NDArray[np.uint8]) -> None:
        rows: NDArray[np.uint8] = np.ndarray(self.shape, np.uint8, memory)
        for index, frame in enumerate(self.frames):
            row = rows[index]
            if (pixels := self.on_host(frame, resize_into=row)) is not row:
                row[...] = pixels

    def on_host(self, frame: Pixels, resize_into: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        pixels = frame.on_host() if isinstance(frame, GpuFrame) else frame
        if pixels.shape[:2] == self.size_hw:
            return pixels
        import cv2

        return cv2.resize(pixels, self.size_hw[::-1], resize_into, interpolation=cv2.INTER_LINEAR)  # type: ignore[return-value]

    def as_jpeg(self) -> "FilePayload":
        files = [io.BytesIO() for _ in self.frames]
        for frame, file in zip(self.frames, files, strict=True):
            Image.fromarray(self.on_host(frame)).save(file, "JPEG", quality=JPEG_QUALITY)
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
