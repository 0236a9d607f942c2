"""The grids of cells that a dense head's rows stand for."""

import functools
import math

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_server.arrays import Array
from boxcar_server.families.family import Sample
from boxcar_server.spec import Spec

STRIDES = (4, 8, 16, 32, 64, 128)
# Runs of neighbouring strides, the usual ones first.
PYRAMIDS = tuple(
    STRIDES[first : first + count]
    for first, count in ((1, 3), (1, 4), (0, 4), (2, 2), (1, 2), (0, 3), (2, 3), (0, 5), (1, 5), (0, 2))
)


def grid_size(height: int, width: int, stride: int) -> tuple[int, int]:
    return math.ceil(height / stride), math.ceil(width / stride)


def cell_count(height: int, width: int, strides: tuple[int, ...]) -> int:
    return sum(math.prod(grid_size(height, width, stride)) for stride in strides)


def grid_strides(rows: int, sample: Sample, *, per_cell: int = 1) -> tuple[int, ...] | None:
    """The strides of the two or more grids that have this many rows between them."""
    fits = (each for each in PYRAMIDS if cell_count(sample.height, sample.width, each) * per_cell == rows)
    return next(fits, None)


def are_on_grids(rows: int, sample: Sample) -> bool:
    return any(grid_strides(rows, sample, per_cell=anchors) for anchors in (1, 3))


def are_one_a_cell(rows: int, sample: Sample) -> bool:
    """Whether there is one row for each cell of several grids, or of a single one."""
    single = (cell_count(sample.height, sample.width, (stride,)) for stride in STRIDES[:4])
    return grid_strides(rows, sample) is not None or rows in single


def are_three_a_cell(rows: int, sample: Sample) -> bool:
    return grid_strides(rows, sample, per_cell=3) is not None and not are_one_a_cell(rows, sample)


def anchors_for(rows: int, spec: Spec, *, offset: float = 0.0, per_cell: int = 1) -> Array:
    """The anchors of the spec's `head.strides`, which must have this many rows."""
    anchors = cell_anchors(spec.input.height, spec.input.width, spec.head.strides or (), offset, per_cell)
    if len(anchors) != rows:
        raise InvalidInputError(
            f"`head.strides` gives {len(anchors)} cells, and the model has {rows}. Leave that key out."
        )
    return anchors


@functools.cache
def cell_anchors(height: int, width: int, strides: tuple[int, ...], offset: float, per_cell: int) -> Array:
    """(A, 4): each anchor is one stride wide, and centred `offset` strides from its cell's corner."""
    grids = [np.empty((0, 4))]
    for stride in strides:
        y, x = np.indices(grid_size(height, width, stride)).reshape(2, -1) + offset
        grids.append(np.stack([x, y, np.ones_like(x), np.ones_like(x)], axis=1) * stride)
    return np.concatenate(grids).repeat(per_cell, axis=0).astype(np.float32)
