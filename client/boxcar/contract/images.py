"""Image files to upright 8-bit RGB, the same way in the client and in the server."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from boxcar.contract.errors import InvalidInputError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXELS = 100_000_000
PIXEL_CEILING = 178_000_000
"""Pillow refuses larger images whatever our own limit is."""

# By EXIF orientation: whether to swap the axes, and then the steps down and across.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class _Rationed(io.BytesIO):
    """Pillow parses markers and chunks in Python, so a file made of millions would take minutes."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._reads_left = 100_000 + len(data) // 1000

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise OSError("it is made of far more pieces than its size explains")
        return super().read(size)


def open_image(data: bytes, *, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read the header alone, and refuse what is no image or is too large."""
    if not data:
        raise InvalidInputError("the image file is empty")
    try:
        image = Image.open(_Rationed(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise InvalidInputError(f"the image has more pixels than the limit of {max_pixels:,}") from error
    except UnidentifiedImageError as error:
        raise InvalidInputError(
            "not a JPEG, PNG, WebP, BMP, GIF or TIFF file; convert a HEIC or AVIF photo to one"
        ) from error
    except Exception as error:  # Pillow's parsers raise errors of many kinds
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error
    check_pixels(image.height, image.width, max_pixels=max_pixels)
    return image


def check_pixels(height: int, width: int, *, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise InvalidInputError(f"the image is {width}x{height}; it must have 1 to {max_pixels:,} pixels")


def upright_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """Decode to (H, W, 3), turned as its EXIF orientation says. Alpha is dropped."""
    if image.mode in ("I", "F"):
        raise InvalidInputError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
    try:
        image.load()
        header = image
        if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        return np.ascontiguousarray(turned_upright(pixels, header))
    except Exception as error:  # Pillow's parsers raise errors of many kinds
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error


def turned_upright(pixels: Any, header: Image.Image) -> Any:
    """A view of a NumPy or CuPy (H, W, 3) array. Damaged EXIF data is no reason to refuse a photo."""
    try:
        swap, down, across = _TURNS[header.getexif()[ExifTags.Base.Orientation]]
    except Exception:
        return pixels
    return (pixels.transpose(1, 0, 2) if swap else pixels)[::down, ::across]


def upright_size(header: Image.Image) -> tuple[int, int]:
    """The height and width that `upright_rgb` would give, without decoding."""
    if header.format == "TIFF":  # Pillow has already turned its size
        return header.height, header.width
    height, width, _ = turned_upright(np.empty((header.height, header.width, 0)), header).shape
    return height, width


def decode_image(data: bytes, *, max_pixels: int = MAX_PIXELS) -> NDArray[np.uint8]:
    return upright_rgb(open_image(data, max_pixels=max_pixels))
