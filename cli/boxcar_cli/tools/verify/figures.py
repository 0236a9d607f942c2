"""The report's pictures, as JPEG files small enough to sit inside it."""

import io

import numpy as np
from PIL import Image

from boxcar import Detections
from boxcar_cli.tools.verify.pixels import levels
from boxcar_server.arrays import Array
from boxcar_server.spec.input import Input

_SIDE = 800


def drawn_picture(detections: Detections, frame: Array) -> bytes:
    return _jpeg(detections.draw(frame))


def canvas_picture(canvas: Array, recipe: Input) -> bytes:
    """A network's input, shown as the model would understand it."""
    planes = np.nan_to_num(levels(canvas, recipe))[:: -1 if recipe.channels == "bgr" else 1]
    return _jpeg(planes.transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8))


def _jpeg(pixels: Array) -> bytes:
    picture = Image.fromarray(pixels)
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
