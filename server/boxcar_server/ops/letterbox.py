"""Frames of any size to the network's input: resize, pad and normalise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.table import Flag, frames_of
from boxcar_server.spec.input import Input

_THREADS, _ROWS = 128, 8


def letterbox(frames: Sequence[Array], table: Array, *, recipe: Input, dtype: str) -> Array:
    """Return (B, 3, H, W). Frames are (h, w, 3) RGB bytes, placed as their table rows say.

    The kernel finds the frames by the addresses in the table, and does not use `frames`.
    """
    colours = np.array([recipe.mean, 1 / np.array(recipe.std), recipe.fill], np.float32)
    bgr, rounded = recipe.channels == "bgr", recipe.resize != "torchvision"
    shape = (len(table), 3, recipe.height, recipe.width)
    if on_host(table):
        return _twin(frames, table, shape, colours, bgr, rounded).astype(dtype, copy=False)
    canvas = cupy().empty(shape, dtype)
    grid = (cuda.blocks(recipe.width, _THREADS), cuda.blocks(recipe.height, _ROWS), len(table))
    arguments = (cuda.table_of(table), *shape[2:], cuda.struct("f4", colours), bgr, rounded, canvas)
    cuda.launch(f"letterbox.letterbox_{dtype}", grid, _THREADS, *arguments)
    return canvas


def shrunk(pixels: NDArray[np.uint8], row: Array) -> NDArray[np.uint8]:
    """Host pixels at the size that their table row places them in. The letterbox then only copies them."""
    height, width = frames_of(row[None])[0][["placed_height", "placed_width"]].item()
    return np.array(resize(pixels, height, width, rounded=True), np.uint8)


def _twin(
    frames: Sequence[Array], table: Array, shape: tuple[int, ...], colours: Array, bgr: bool, rounded: bool
) -> NDArray[np.float32]:
    mean, gain, fill = colours[..., None, None]
    canvas = np.empty(shape, np.float32)
    canvas[:] = (fill - mean) * gain
    for planes, pixels, frame in zip(canvas, frames, frames_of(table), strict=False):
        if frame["flags"] & Flag.PREPROCESSED:
            planes[:] = pixels
            continue
        height, width, top, left = frame[["placed_height", "placed_width", "top", "left"]].item()
        resized = resize(pixels, height, width, rounded).transpose(2, 0, 1)[:: -1 if bgr else 1]
        placed = planes[:, top : top + height, left : left + width]
        placed[:] = resized
        placed -= mean
        placed *= gain
    return canvas


def resize(pixels: NDArray[np.uint8], height: int, width: int, rounded: bool) -> Array:
    """Blend along each row that is needed, then between rows. Flat rows keep NumPy's inner loops long."""
    if pixels.shape[:2] == (height, width):
        return pixels
    above, below, y = taps(height, pixels.shape[0])
    left, right, x = taps(width, pixels.shape[1])
    x, y = np.where(left == right, np.float32(0), x).repeat(3), y[:, None]
    needed, places = np.unique([*above, *below], return_inverse=True)
    rows, (upper, lower) = pixels[needed].reshape(len(needed), -1), np.split(places, 2)
    a, b = (rows.take((3 * columns[:, None] + (0, 1, 2)).ravel(), axis=1) for columns in (left, right))
    if rounded:  # This is OpenCV's 8-bit arithmetic, to the bit.
        x0, x1, y0, y1 = (np.rint(weight * 2048).astype(np.int32) for weight in (1 - x, x, 1 - y, y))
        across = (a * x0 + b * x1) >> 4
        blended = ((across[upper] * y0 >> 16) + (across[lower] * y1 >> 16) + 2) >> 2
    else:
        across = a * (1 - x) + b * x
        blended = across[upper] * (1 - y) + across[lower] * y
    return blended.reshape(height, width, 3)


def taps(placed: int, size: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]:
    """For each output pixel, the two source pixels that it blends and the weight of the second."""
    source = ((np.arange(placed) + 0.5) * (1 / (placed / size)) - 0.5).astype(np.float32)
    below = np.floor(source)
    first = below.astype(int)
    return first.clip(0, size - 1), (first + 1).clip(0, size - 1), source - below
