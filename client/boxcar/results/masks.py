"""From a mask over its box to the pixels of the frame."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.wire import MaskPaste

LEVEL = 127.5
"""A pixel belongs to the object where the sampled mask is above this."""


class Rle(TypedDict):
    """COCO's compressed run-length encoding. `size` is height and width."""

    size: list[int]
    counts: str


@dataclass(frozen=True)
class PastedMask:
    """A mask in frame pixels, held as the places where it turns on and off down each column.

    Its size follows the length of the outline, not the area, so huge frames stay cheap.
    """

    rows: slice
    columns: slice
    """With `rows`, the window of the frame outside which the mask is off."""
    edges_yx: tuple[NDArray[np.intp], NDArray[np.intp]]
    """Within the window, column by column. They alternate: a run's first row, the row after its last."""

    def window(self) -> NDArray[np.bool_]:
        """The pixels of `frame[rows, columns]`."""
        height, width = self.rows.stop - self.rows.start, self.columns.stop - self.columns.start
        y, x = self.edges_yx
        lengths = np.diff(x * height + y, prepend=0, append=height * width)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T

    def rle(self, size_hw: tuple[int, int]) -> Rle:
        from pycocotools.mask import frPyObjects

        height, width = size_hw
        y, x = self.edges_yx
        places = (x + self.columns.start) * height + y + self.rows.start
        edges, repeats = np.unique(places, return_counts=True)
        edges = edges[(repeats % 2 == 1) & (edges < height * width)]  # two edges in one place cancel
        lengths = np.diff(edges, prepend=0, append=height * width).tolist()
        packed = frPyObjects({"size": [height, width], "counts": lengths}, height, width)
        return {"size": [height, width], "counts": packed["counts"].decode()}

    def polygons(self) -> list[NDArray[np.int32]]:
        import cv2

        window = self.window().view(np.uint8)
        if not window.size:
            return []
        corner = (self.columns.start, self.rows.start)
        outlines, _ = cv2.findContours(window, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
        return [np.asarray(outline[:, 0], np.int32) for outline in outlines if len(outline) >= 3]


def paste(
    mask: NDArray[np.uint8], box_xyxy: NDArray[np.float32], size_hw: tuple[int, int], rule: MaskPaste
) -> PastedMask:
    """Sample an (M, M) mask bilinearly at the centres of the frame's pixels that lie inside its box.

    Down one column of pixels the samples lie on straight lines between the mask's rows, so it is
    enough to find where those lines cross `LEVEL`.
    """
    if rule == "torchvision":
        mask, box_xyxy = np.pad(mask, 1), _torchvision_box(box_xyxy, len(mask))
    left, top, right, bottom = box_xyxy.tolist()
    rows, row_cells = _pixels_between(top, bottom, size_hw[0], len(mask))
    columns, column_cells = _pixels_between(left, right, size_hw[1], len(mask))
    profiles = _interpolate(mask.T.astype(np.float32), column_cells)

    above = np.zeros((len(profiles), len(mask) + 2), np.bool_)
    above[:, 1:-1] = profiles > LEVEL
    x, cell = np.nonzero(above[:, 1:] != above[:, :-1])
    y = np.where(cell == 0, 0, len(row_cells))
    inner = (cell > 0) & (cell < len(mask))
    before, after = profiles[x[inner], cell[inner] - 1], profiles[x[inner], cell[inner]]
    crossing = cell[inner] - 1 + (LEVEL - before.astype(np.float64)) / (after - before)
    first_on, first_off = np.searchsorted(row_cells, crossing, "right"), np.searchsorted(row_cells, crossing)
    y[inner] = np.where(after > before, first_on, first_off)
    return PastedMask(rows, columns, (y, x))


def _pixels_between(start: float, stop: float, limit: int, cells: int) -> tuple[slice, NDArray[np.float64]]:
    """The pixels whose centres lie in [start, stop), and those centres in units of mask cells."""
    first = min(max(int(np.ceil(start - 0.5)), 0), limit)
    last = min(max(int(np.ceil(stop - 0.5)), first), limit)
    return slice(first, last), (np.arange(first, last) + 0.5 - start) * cells / (stop - start) - 0.5


def _interpolate(rows: NDArray[np.float32], at: NDArray[np.float64]) -> NDArray[np.float32]:
    at = at.clip(0, len(rows) - 1)
    below = np.minimum(at.astype(np.intp), len(rows) - 2)
    steps = np.diff(rows, axis=0)[below] * (at - below).astype(np.float32)[:, None]
    return np.asarray(rows[below] + steps, np.float32)


def _torchvision_box(box_xyxy: NDArray[np.float32], cells: int) -> NDArray[np.float32]:
    """The whole pixels that torchvision stretches a padded mask over. FP32 decides its truncation."""
    low, high = box_xyxy.astype(np.float32).reshape(2, 2)
    centre, reach = (high + low) / 2, (high - low) / 2 * np.float32((cells + 2) / cells)
    return np.ravel([np.trunc(centre - reach), np.trunc(centre + reach) + 1])
