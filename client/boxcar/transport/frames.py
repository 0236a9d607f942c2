"""The many things that a caller may pass as a frame, reduced to three."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import upright_rgb
from boxcar.transport.gpu_frames import GpuFrame, is_on_gpu

FrameLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | ArrayLike
Pixels = NDArray[np.uint8] | GpuFrame

_ONE_FRAME = (str, os.PathLike, bytes, Image.Image)


@dataclass(frozen=True)
class File:
    """An image file, which is not read until its request is about to leave."""

    name: str
    nbytes: int
    source: Path | bytes

    def read(self, max_bytes: int) -> bytes:
        if self.nbytes > max_bytes:
            raise InvalidInputError(f"the file has {self.nbytes:,} bytes, and the limit is {max_bytes:,}")
        try:
            return self.source if isinstance(self.source, bytes) else self.source.read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot be read: {error.strerror}") from error


Frame = Pixels | File


def gather(frames: Any) -> list[Any]:
    """List a batch. This runs in the caller's thread, whose CUDA stream writes any GPU frames."""
    copy = False
    if not isinstance(frames, list):
        if isinstance(frames, _ONE_FRAME) or getattr(frames, "ndim", 4) == 3:
            raise InvalidInputError("expected several frames and got one; put it in a list, or call detect")
        copy = isinstance(frames, Iterator)
    return [GpuFrame(frame) if is_on_gpu(frame) else snapshot(frame) if copy else frame for frame in frames]


def snapshot(frame: Any) -> Any:
    """A host frame as it is now. Cameras and Pillow's animations fill one buffer again and again."""
    if isinstance(frame, Image.Image):
        return upright_rgb(frame)
    if isinstance(frame, bytearray | memoryview):
        return bytes(frame)
    return np.asarray(frame).copy() if hasattr(frame, "__array__") and not is_on_gpu(frame) else frame


def as_frame(given: Any, position: int) -> Frame:
    if isinstance(given, (np.ndarray, GpuFrame)):
        return checked(given)
    if isinstance(given, str | os.PathLike):
        return _file_at(given)
    if isinstance(given, bytes | bytearray | memoryview):
        content = bytes(given)
        return File(f"frame {position}", len(content), content)
    if isinstance(given, Image.Image):
        return checked(upright_rgb(given))
    if hasattr(given, "__array__"):
        return checked(np.asarray(given))
    raise InvalidInputError(
        f"a frame must be a path, an image file's bytes, a PIL image or an array, got {type(given).__name__}"
        + "; for several, call detect_batch" * isinstance(given, list | tuple)
    )


def checked(pixels: Pixels) -> Pixels:
    shape = pixels.shape
    if pixels.dtype != np.uint8 or len(shape) != 3 or shape[2] != 3 or 0 in shape:
        raise InvalidInputError(f"a frame must be uint8 RGB of shape (H, W, 3), got {pixels.dtype} {shape}")
    return pixels


def _file_at(name: str | os.PathLike[str]) -> File:
    if "://" in str(name):
        raise InvalidInputError("a frame cannot be a URL; pass the file's bytes, or use stream")
    path = Path(name)
    try:
        return File(str(path), path.stat().st_size, path)
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot be read: {error.strerror}") from error
