"""A video decoder's frame straight to its size on the canvas, with no full-size RGB frame between."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.packets import Coding
from boxcar_server.arrays import Array, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.letterbox import resize, taps

_THREADS = 128
_BT_601 = 0.299, 0.114
_RED_AND_BLUE = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
"""Their shares of luma, by FFmpeg's number for the matrix. It takes any other to be BT.601."""


class Surface(NamedTuple):
    """NV12 or P016: a plane of luma, and below it half as many rows of interleaved U and V."""

    height: int
    width: int
    sample_bytes: int
    colorspace: int
    full_range: bool


class YuvResize:
    """Converts a region of the upright frame to RGB and resizes it, with the letterbox's own arithmetic."""

    def __init__(
        self, surface: Surface, coding: Coding, roi: tuple[int, ...], placed_hw: tuple[int, int]
    ) -> None:
        self._surface, self._coding, self._roi, self.shape = surface, coding, roi, (*placed_hw, 3)
        self._shown_width = coding._replace(turns=0).upright_size(*surface[:2])[1]
        self._matrix = _matrix(surface)
        x1, y1, x2, y2 = roi
        geometry = [*surface[:3], self._shown_width, *self._to_stored().flat, y2 - y1, x2 - x1, *placed_hw]
        self._arguments = cuda.struct("i4", geometry), cuda.struct("f4", self._matrix)
        self._grid = cuda.blocks(placed_hw[1], _THREADS), placed_hw[0]

    def __call__(self, planes: Array, placed: Array) -> None:
        """Fill `placed`, RGB bytes of `shape`, from (height × 1.5, width) samples."""
        if on_host(planes):
            placed[:] = self._twin(planes)
        else:
            cuda.launch("yuv.resize", self._grid, _THREADS, planes, *self._arguments, placed)

    def _to_stored(self) -> NDArray[np.int64]:
        """Return the matrix that takes (y, x, 1) in the region to a row and column before any turn."""
        last_row, last_column = self._surface.height - 1, self._shown_width - 1
        turned = [
            [[1, 0, 0], [0, 1, 0]],
            [[0, 1, 0], [-1, 0, last_column]],
            [[-1, 0, last_row], [0, -1, last_column]],
            [[0, -1, last_row], [1, 0, 0]],
        ][self._coding.turns % 4]
        matrix = np.array(turned) @ [[1, 0, self._roi[1]], [0, 1, self._roi[0]], [0, 0, 1]]
        if self._coding.mirrored:
            matrix[0] = [0, 0, last_row] - matrix[0]
        return np.asarray(matrix, np.int64)

    def _twin(self, planes: Array) -> Array:
        (height, width), (x1, y1, x2, y2) = self._surface[:2], self._roi
        black, gain, red_v, green_u, green_v, blue_u = self._matrix
        samples = planes.astype(np.float32) / (1 if planes.itemsize == 1 else 256)
        left, right, weight = taps(self._shown_width, width)
        luma = samples[:height, left] * (1 - weight) + samples[:height, right] * weight
        pairs, rows = np.where(weight > 0.5, right, left) & ~1, height + np.arange(height) // 2
        u, v = (samples[np.ix_(rows, pairs + offset)] - 128 for offset in (0, 1))
        grey = (luma - black) * gain
        rgb = np.dstack([grey + red_v * v, grey + green_u * u + green_v * v, grey + blue_u * u])
        pixels = np.rint(rgb.clip(0, 255)).astype(np.uint8)
        upright = np.rot90(pixels[::-1] if self._coding.mirrored else pixels, self._coding.turns)
        return resize(upright[y1:y2, x1:x2], *self.shape[:2], rounded=True)


def _matrix(surface: Surface) -> NDArray[np.float32]:
    """Return `Matrix` of yuv.cu."""
    red, blue = _RED_AND_BLUE.get(surface.colorspace, _BT_601)
    black, gain, chroma = (0, 1, 2) if surface.full_range else (16, 255 / 219, 2 * 255 / 224)
    red_v, blue_u, green = chroma * (1 - red), chroma * (1 - blue), 1 - red - blue
    return np.array([black, gain, red_v, -blue_u * blue / green, -red_v * red / green, blue_u], np.float32)
