"""The frame table: one row of int32 words for each frame, with all that may differ between frames.

Kernels read sizes and thresholds from it, not from their arguments, so one CUDA graph serves every
request. A row is `FIELDS`, then one bit for each class that is wanted. A row of zeros is an empty
slot, which gives no detections. `Frame` in common.cuh mirrors the fields.
"""

import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.geometry import Canvas

FIELDS = np.dtype(
    [
        ("address", "<u4", 2),  # of the first pixel, on the GPU
        ("row_bytes", "<i4"),
        ("pixel_bytes", "<i4"),
        ("source_height", "<i4"),  # of the pixels at that address, which may be a shrunken copy of the frame
        ("source_width", "<i4"),
        *((name, "<i4") for name in ("height", "width", "placed_height", "placed_width", "top", "left")),
        ("score_threshold", "<f4"),
        ("iou_threshold", "<f4"),
        ("max_detections", "<i4"),
        ("flags", "<i4"),
    ]
)
MEMORY, GEOMETRY, FLAGS, CLASS_BITS = slice(0, 6), slice(6, 12), 15, 16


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


def row_words(class_count: int) -> int:
    return CLASS_BITS + -(-class_count // 32)


def rules_row(
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    flags: int,
    wanted: NDArray[np.bool_],
) -> NDArray[np.int32]:
    """A row that lacks only the frame. `wanted` has one entry for each class."""
    fields = np.zeros(1, FIELDS)
    # The kernels flush subnormal numbers to zero, so the twins must not keep such scores either.
    fields["score_threshold"] = score_threshold or np.finfo(np.float32).tiny
    fields["iou_threshold"] = iou_threshold
    fields["max_detections"] = max_detections
    fields["flags"] = flags
    bits = np.packbits(np.pad(wanted, (0, -len(wanted) % 32)), bitorder="little")
    return np.concatenate([fields.view(np.int32), bits.view(np.int32)])


def table_for(
    sizes_hw: Sequence[tuple[int, int]], rules: NDArray[np.int32], canvas: Canvas
) -> NDArray[np.int32]:
    """The rows of frames that share their rules. A GPU runner adds the addresses."""
    table = rules[None].repeat(len(sizes_hw), axis=0)
    table[:, GEOMETRY] = [_geometry(canvas, *size) for size in sizes_hw]
    return table


@functools.lru_cache(maxsize=1024)
def _geometry(canvas: Canvas, height: int, width: int) -> tuple[int, ...]:
    return (height, width, *canvas.place(height, width))


def frames_of(table: NDArray[np.int32]) -> NDArray[Any]:
    """The rows as records with `FIELDS`."""
    return np.ascontiguousarray(table[:, :CLASS_BITS]).view(FIELDS)[:, 0]


def wanted_classes(row: NDArray[np.int32], class_count: int) -> NDArray[np.bool_]:
    return np.unpackbits(row[CLASS_BITS:].view(np.uint8), count=class_count, bitorder="little").astype(bool)
