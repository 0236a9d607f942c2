"""The frames of a picture file: the file itself, or each page of a TIFF that has several."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import MAX_PIXELS, check_pixels, has_several_pages, pages, upright_rgb
from boxcar.contract.pictures import Picture


def frames_in(file: Path | bytes) -> Iterator[Picture]:
    """Pages are decoded here, one at a time. Any other file is left for the server to decode or refuse."""
    if (tiff := _paged(file)) is None:
        yield file
        return
    with tiff:
        turning = pages(tiff)
        while page := _next_page(turning):
            check_pixels(page.height, page.width, max_pixels=MAX_PIXELS)
            yield upright_rgb(page)


def count_pages(file: Path) -> int:
    """How many frames a picture file gives, from its headers. A damaged TIFF counts up to the damage."""
    count = 0
    if file.suffix.lower() in (".tif", ".tiff") and (tiff := _paged(file)):
        with tiff, contextlib.suppress(Exception):  # Pillow's parsers raise errors of many kinds
            for _ in pages(tiff):
                count += 1
    return count or 1


def _paged(file: Path | bytes) -> Image.Image | None:
    with contextlib.ExitStack() as stack, contextlib.suppress(Exception):  # whoever decodes it says why not
        if isinstance(file, bytes) or file.is_file():
            tiff = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=["TIFF"])
            stack.callback(tiff.close)
            if has_several_pages(tiff):
                stack.pop_all()
                return tiff
    return None


def _next_page(turning: Iterator[Image.Image]) -> Image.Image | None:
    try:
        return next(turning, None)
    except Exception as error:  # Pillow's parsers raise errors of many kinds
        raise InvalidInputError(f"the TIFF is truncated or damaged: {error}") from error
