"""The frame table: one row of int32 words for each frame, with all that may differ between frames.

Kernels read sizes and thresholds from it, not from their arguments, so one CUDA graph serves every
request. A row is `FIELDS`, and then an FP32 score threshold for each class: zero for a class that has
the frame's `score_threshold`, and infinity for one that is not wanted. A row of zeros is an empty slot,
which gives no detections. The kernels' `Frame` and `Flag` are declared from those here.
"""

import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.geometry import Canvas, Region
from boxcar_server.arrays import Array

FIELDS = np.dtype(
    [
        ("address", "<u4", 2),  # of the region's first pixel, on the GPU
        ("row_bytes", "<i4"),
        ("pixel_bytes", "<i4"),
        ("source_height", "<i4"),  # of the pixels at that address, which may be a shrunken copy
        ("source_width", "<i4"),
        ("height", "<i4"),  # of the region
        ("width", "<i4"),
        *((name, "<i4") for name in ("placed_height", "placed_width", "top", "left")),
        ("roi", "<i4", 4),  # x1, y1, x2, y2 of the region, which is the whole frame unless a request says
        ("score_threshold", "<f4"),
        ("iou_threshold", "<f4"),
        ("max_detections", "<i4"),
        ("flags", "<i4"),
    ]
)
FIELD_WORDS = FIELDS.itemsize // 4
_C_TYPES = {"u": "unsigned int", "i": "int", "f": "float"}
_LEAST_THRESHOLD = float(np.finfo(np.float32).tiny)
"""The kernels flush subnormal numbers to zero, so the twins must not keep such scores either."""


def words(first: str, last: str) -> slice:
    """Return the words of a row that hold these two fields and those between them."""
    fields: Any = FIELDS.fields
    return slice(fields[first][1] // 4, (fields[last][1] + FIELDS[last].itemsize) // 4)


MEMORY, GEOMETRY, ROI = words("address", "source_width"), words("height", "roi"), words("roi", "roi")
FLAGS = words("flags", "flags").start


class Flag(enum.IntFlag):
    CLASS_AGNOSTIC = 1
    MULTI_LABEL = 2
    PLUS_ONE = 4
    """IoU counts both edge pixels, as Caffe did."""
    UNCLIPPED = 8
    PREPROCESSED = 16
    """The frame is the network's input already: FP32, (3, H, W)."""
    FIXED_SIZE = 32
    """The answer has a row for every possible detection."""
    ZERO_PADDED = 64
    """Spare rows have class 0."""
    NORMALIZED = 128
    """Boxes are answered in 0..1 of the frame."""


def declarations() -> str:
    """Return `Flag` and `Frame` in C++, which go before every kernel's source."""
    flags = ", ".join(f"{flag.name} = {flag.value}" for flag in Flag)
    members = " ".join(
        f"{_C_TYPES[FIELDS[name].base.kind]} {name}{''.join(f'[{size}]' for size in FIELDS[name].shape)};"
        for name in FIELDS.names or ()
    )
    return f"enum Flag {{ {flags} }};\nstruct Frame {{ {members} }};\n"


def row_words(class_count: int) -> int:
    return FIELD_WORDS + class_count


def rules_row(
    *,
    wanted: NDArray[np.bool_],
    score_threshold: float,
    class_thresholds: Mapping[int, float] | None = None,
    flags: int = 0,
    **parameters: Any,
) -> NDArray[np.int32]:
    """Return a row that lacks only the frame. `wanted` has one entry for each class.

    Each further parameter sets the field or the flag of its name.
    """
    fields = np.zeros(1, FIELDS)
    for name, value in parameters.items():
        if name.upper() in Flag.__members__:
            flags |= Flag[name.upper()] * value
        else:
            fields[name] = value
    fields["score_threshold"], fields["flags"] = _normal(score_threshold), flags
    thresholds = np.zeros(len(wanted), np.float32)
    for class_id, threshold in (class_thresholds or {}).items():
        thresholds[class_id] = _normal(threshold)
    thresholds[~wanted] = np.inf
    return np.concatenate([fields.view(np.int32), thresholds.view(np.int32)])


def _normal(threshold: float) -> float:
    return _LEAST_THRESHOLD if abs(threshold) < _LEAST_THRESHOLD else threshold


def table_for(
    sizes_hw: Sequence[tuple[int, int]], rules: NDArray[np.int32], canvas: Canvas
) -> NDArray[np.int32]:
    """Return the rows of whole frames of these sizes, which share their rules. A GPU slot adds addresses."""
    table, roi = rules[None].repeat(len(sizes_hw), axis=0), tuple(rules[ROI].tolist())
    table[:, GEOMETRY] = [_geometry(canvas, roi, *size) for size in sizes_hw]
    return table


@functools.lru_cache(maxsize=1024)
def _geometry(canvas: Canvas, roi: tuple[int, ...], height: int, width: int) -> tuple[int, ...]:
    region = Region(*roi).within(height, width) if any(roi) else Region(0, 0, width, height)
    return (*region.size_hw, *canvas.place(*region.size_hw), *region)


def cut(frame: Array, row: NDArray[np.int32]) -> Array:
    """Return the part of a whole (H, W, 3) frame that its row stands for, as a view."""
    x1, y1, x2, y2 = row[ROI].tolist()
    return frame if (y2 - y1, x2 - x1) == frame.shape[:2] else frame[y1:y2, x1:x2]


def frames_of(table: NDArray[np.int32]) -> NDArray[Any]:
    """Return the rows as records with `FIELDS`."""
    return np.ascontiguousarray(table[:, :FIELD_WORDS]).view(FIELDS)[:, 0]


def thresholds_of(row: NDArray[np.int32]) -> NDArray[np.float32]:
    """Return the score that each class must exceed."""
    own = row[FIELD_WORDS:].view(np.float32)
    return np.where(own != 0, own, frames_of(row[None])["score_threshold"])
