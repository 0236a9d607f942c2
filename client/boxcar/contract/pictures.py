"""The forms in which a user may hand over one frame."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract.images import decode_image, upright_rgb

Picture: TypeAlias = NDArray[np.uint8] | Image.Image | bytes | str | os.PathLike[str]
"""RGB pixels, a Pillow image, or an image file's bytes or path."""


def pixels_of(picture: Picture) -> NDArray[np.uint8]:
    if isinstance(picture, Image.Image):
        return upright_rgb(picture)
    if isinstance(picture, str | os.PathLike):
        picture = Path(picture).read_bytes()
    if isinstance(picture, bytes | bytearray | memoryview):
        return decode_image(bytes(picture))
    return np.asarray(picture)
