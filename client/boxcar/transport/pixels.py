"""The one pass over a frame's pixels on their way out. NumPy and OpenCV both release the GIL for it."""

import functools

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.extras import INSTALLED
from boxcar.contract.geometry import Canvas

Size = tuple[int, int]
"""Height and width."""


@functools.lru_cache(maxsize=1024)
def shrunk_size(canvas: Canvas, height: int, width: int) -> Size:
    """The smallest size at which a frame gives the network the very same input."""
    placement = canvas.place(height, width)
    smaller = placement.height * placement.width < height * width
    same_input = canvas.resize != "torchvision" and canvas.place(*placement[:2]) == placement
    return (placement.height, placement.width) if smaller and same_input else (height, width)


def write_pixels(pixels: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    """Copy a frame into a packed array, resizing it as the server would if their sizes differ."""
    if pixels.strides[1:] == (3, -1) and "cv2" in INSTALLED:
        _write_reversed(pixels[..., ::-1], target)
    elif pixels.shape == target.shape:
        target[...] = pixels
    else:
        _resize(pixels, target)


def _write_reversed(bgr: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    """NumPy would copy `frame[..., ::-1]` a byte at a time, which takes 15 times as long."""
    import cv2

    if bgr.shape != target.shape:
        _resize(bgr, target)
        bgr = target
    cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, target)


def _resize(pixels: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    import cv2

    height, width = target.shape[:2]
    factor = pixels.shape[0] // height
    # At an odd whole factor, as from 1080p to 640, every sample falls on the centre of one pixel.
    on_centres = factor % 2 == 1 and pixels.shape[:2] == (height * factor, width * factor)
    interpolation = cv2.INTER_NEAREST_EXACT if on_centres else cv2.INTER_LINEAR
    cv2.resize(pixels, (width, height), target, interpolation=interpolation)
