"""Image files to upright 8-bit RGB, the same way in the client and in the server."""

import io
import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from boxcar._errors import InvalidInputError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXELS = 100_000_000
PIXEL_CEILING = 178_000_000
"""Pillow refuses larger images whatever our own limit is."""

_DAMAGE = (OSError, SyntaxError, ValueError, EOFError)


def open_image(data: bytes, *, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read the header alone, and refuse what is no image or is too large."""
    if not data:
        raise InvalidInputError("the image file is empty")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise InvalidInputError(f"the image has more pixels than the limit of {max_pixels:,}") from error
    except UnidentifiedImageError as error:
        raise InvalidInputError("not a JPEG, PNG, WebP, BMP, GIF or TIFF file") from error
    except _DAMAGE as error:
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error
    check_pixels(image.height, image.width, max_pixels=max_pixels)
    return image


def check_pixels(height: int, width: int, *, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise InvalidInputError(f"the image is {width}x{height}; it must have 1 to {max_pixels:,} pixels")


def upright_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """Decode to (H, W, 3), turned as its EXIF orientation says. Alpha is dropped."""
    try:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode == "P":
            image = image.convert("RGBA")
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except _DAMAGE as error:
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error


def decode_image(data: bytes, *, max_pixels: int = MAX_PIXELS) -> NDArray[np.uint8]:
    return upright_rgb(open_image(data, max_pixels=max_pixels))
