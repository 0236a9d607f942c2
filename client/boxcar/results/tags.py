"""The small picture of a label that goes above its box."""

import contextlib
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "FreeSerif.ttf"),  # Linux
    "Arial Unicode.ttf",  # macOS
    *("arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),  # Windows
)
"""Pillow's own font has little more than ASCII. It looks for these in the system's font folders."""

_NO_LETTER = "\U0010ffff"


@lru_cache(maxsize=512)
def tag(
    label: str, class_id: int, score: float, colour: Colour, size: int, track_id: int = -1
) -> NDArray[np.uint8]:
    """Where no font has the label's letters, the class id stands in for a row of empty boxes."""
    if not label.isascii() and _font_file(" ".join(label.split())) is None:
        label = f"#{class_id}"
    return caption(f"#{track_id} " * (track_id >= 0) + f"{label} {score:.2f}", colour, size)


@lru_cache(maxsize=512)
def caption(text: str, colour: Colour, size: int) -> NDArray[np.uint8]:
    """One line of text on a coloured ground."""
    text, margin = " ".join(text.split()), size // 4
    file = (
        _font_file("".join(letter for letter in text if not letter.isascii())) if not text.isascii() else None
    )
    font = ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
    picture = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + margin + 1), colour)
    bright = np.dot(colour, (0.299, 0.587, 0.114)) > 135
    ImageDraw.Draw(picture).text((margin, size - 1), text, "black" if bright else "white", font, anchor="ls")
    return np.asarray(picture)


@lru_cache(maxsize=4096)
def _font_file(label: str) -> str | None:
    for font in _installed_fonts():
        missing = bytes(font.getmask(_NO_LETTER))
        if all(bytes(font.getmask(letter)) != missing for letter in label if not letter.isascii()):
            return str(font.path)
    return None


@cache
def _installed_fonts() -> list[ImageFont.FreeTypeFont]:
    fonts = []
    for name in SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            fonts.append(ImageFont.truetype(name, 16, layout_engine=ImageFont.Layout.BASIC))
    return fonts
