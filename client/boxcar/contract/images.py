"""Image files to upright 8-bit RGB, the same way in the client and in the server."""

import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from boxcar.contract.errors import InvalidInputError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXELS = 100_000_000
PIXEL_CEILING = 178_000_000
"""Pillow refuses larger images whatever our own limit is."""

_PIECE_PIXELS = 1 << 20
"""Decoded pixels are converted this many at a time, so that no whole copy is made on the way."""
_DEPTHS = (8, 10, 12, 14, 16)
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101
_MOST_PREVIEWS = 64
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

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
    """Read the header alone, and refuse what is no image, is too large, or is a TIFF of several pages."""
    if not data:
        raise InvalidInputError("the image file is empty")
    try:
        image = Image.open(_Rationed(data), formats=FORMATS)
        several = has_several_pages(image)
    except Image.DecompressionBombError as error:
        raise InvalidInputError(f"the image has more pixels than the limit of {max_pixels:,}") from error
    except UnidentifiedImageError as error:
        raise InvalidInputError(
            "not a JPEG, PNG, WebP, BMP, GIF or TIFF file; convert a HEIC or AVIF photo to one"
        ) from error
    except Exception as error:  # Pillow's parsers raise errors of many kinds
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error
    if several:
        raise InvalidInputError(
            "the TIFF has several pages; send one at a time, or use stream or boxcar detect, which read all"
        )
    check_pixels(image.height, image.width, max_pixels=max_pixels)
    if image.format == "PNG" and "exif" not in image.info and (exif := _trailing_exif(data)):
        image.info["exif"] = exif
    return image


def has_several_pages(header: Image.Image) -> bool:
    if header.format != "TIFF" or not getattr(header, "is_animated", False):
        return False
    several = len(list(itertools.islice(pages(header), 2))) > 1
    header.seek(0)
    return several


def pages(tiff: Any) -> Iterator[Image.Image]:
    """The same image, turned to each page in turn. Previews and masks are no pages."""
    previews = 0
    for number in itertools.count():
        try:
            tiff.seek(number)
        except EOFError:
            return
        previews = previews + 1 if number and tiff.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK else 0
        if previews > _MOST_PREVIEWS:
            raise OSError(f"a page has more than {_MOST_PREVIEWS} previews")
        if not previews:
            yield tiff


def check_pixels(height: int, width: int, *, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise InvalidInputError(f"the image is {width}x{height}; it must have 1 to {max_pixels:,} pixels")


def upright_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """Decode to (H, W, 3) as a viewer shows it: turned as its EXIF orientation says, and on white.

    Sixteen-bit samples are scaled from the least of 8, 10, 12, 14 and 16 bits that holds them all.
    """
    if image.mode in ("I", "F"):
        raise InvalidInputError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
    try:
        low_bytes = _low_bytes(image)
        image.load()
        shift = _spare_bits(image, low_bytes)
        swap, down, across = _turn(image)
        upright = np.empty((*image.size, 3) if swap else (image.height, image.width, 3), np.uint8)
        stored = upright[::down, ::across].transpose((1, 0, 2) if swap else (0, 1, 2))
        for box in _pieces(image):
            left, top, right, bottom = box
            stored[top:bottom, left:right] = _on_white(_eight_bit(image, low_bytes, box, shift))
        return upright
    except Exception as error:  # Pillow's parsers raise errors of many kinds
        raise InvalidInputError(f"the image file is truncated or damaged: {error}") from error


def turned_upright(pixels: Any, header: Image.Image) -> Any:
    """A view of a NumPy or CuPy (H, W, 3) array."""
    swap, down, across = turn = _turn(header)
    if turn == (False, 1, 1):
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


def _turn(header: Image.Image) -> tuple[bool, int, int]:
    """Damaged EXIF data is no reason to refuse a photo."""
    try:  # a PNG's own getexif would decode it
        return _TURNS[Image.Image.getexif(header)[ExifTags.Base.Orientation]]
    except Exception:
        return False, 1, 1


def _trailing_exif(png: bytes) -> bytes:
    """Some tools write it after the pixels, where Pillow would find it only by decoding them."""
    start = png.rfind(b"eXIf")
    end = start + 4 + int.from_bytes(png[start - 4 : start], "big")
    is_chunk = start > 0 and zlib.crc32(png[start:end]).to_bytes(4, "big") == png[end : end + 4]
    return png[start + 4 : end] if is_chunk else b""


def _pieces(image: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    rows = max(1, _PIECE_PIXELS // image.width)
    for top, left in itertools.product(range(0, image.height, rows), range(0, image.width, _PIECE_PIXELS)):
        yield left, top, min(left + _PIECE_PIXELS, image.width), min(top + rows, image.height)


def _low_bytes(image: Any) -> Image.Image | None:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one."""
    tiles = getattr(image, "tile", None)
    modes = [tile.args if isinstance(tile.args, str) else str((tile.args or [""])[0]) for tile in tiles or ()]
    if not modes or not all(mode[:-1] in ("RGB;16", "RGBA;16", "RGBX;16") for mode in modes):
        return None
    image.fp.seek(0)
    twin: Any = Image.open(io.BytesIO(image.fp.read()), formats=FORMATS)
    twin.seek(image.tell())
    other = modes[0][:-1] + _OTHER_BYTE[modes[0][-1]]
    twin.tile = [
        t._replace(args=other if isinstance(t.args, str) else (other, *t.args[1:])) for t in tiles or ()
    ]
    return cast(Image.Image, twin)


def _spare_bits(image: Image.Image, low_bytes: Image.Image | None) -> int:
    """How many of the low bits of 16-bit samples to leave out."""
    if image.mode.startswith("I;16"):
        brightest = max(int(np.asarray(image.crop(box)).max()) for box in _pieces(image))
    elif low_bytes:
        brightest = max(high for _, high in cast(Any, image.getextrema())[:3]) << 8
    else:
        return 8
    return next(depth for depth in _DEPTHS if brightest < 1 << depth) - 8


def _eight_bit(
    image: Image.Image, low_bytes: Image.Image | None, box: tuple[int, int, int, int], shift: int
) -> Image.Image:
    piece = image if box == (0, 0, *image.size) else image.crop(box)
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them
        return Image.fromarray((np.asarray(piece) >> shift).astype(np.uint8))
    if low_bytes is None or shift == 8:
        return piece
    samples = np.asarray(piece).astype(np.uint16) << 8 | np.asarray(low_bytes.crop(box))
    return Image.fromarray((samples >> shift).clip(max=255).astype(np.uint8))


def _on_white(piece: Image.Image) -> NDArray[np.uint8]:
    if piece.has_transparency_data:
        piece, layer = Image.new("RGB", piece.size, "white"), piece.convert("RGBA")
        piece.paste(layer, mask=layer)
    return np.asarray(piece if piece.mode == "RGB" else piece.convert("RGB"))
