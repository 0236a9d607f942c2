"""The table of outputs that have a row for each detection. `wire.COUNT` says how many rows are real.

Triton's configs, the server's answers, what the client asks for, the columns of `Detections` and the
keys of a JSON record all come from it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.contract import rotated, wire
from boxcar.contract.geometry import Region
from boxcar.contract.wire import ModelInfo

Rows = NDArray[Any]
Pair = NDArray[np.float64]


class RowOutput(NamedTuple):
    name: str
    """Its name on the wire."""
    column: str
    """The field of `Detections` that holds it."""
    dtype: str
    shape: Callable[[ModelInfo], tuple[int, ...] | None]
    """Gives the shape of one row, or None for a model that lacks this output."""
    key: str | None = None
    """Its name in a JSON record, if it is written there as it is."""
    digits: int = 3
    """How many decimal places a JSON record keeps."""
    move: Callable[[Rows, Pair, Pair], Rows] | None = None
    """Scales and then shifts rows that hold coordinates."""


def _move_boxes(boxes_xyxy: Rows, scale_xy: Pair, offset_xy: Pair) -> Rows:
    """In float64, so that a box on the edge of what was sent lands exactly on the region's edge."""
    return np.asarray(boxes_xyxy.reshape(-1, 2, 2) * scale_xy + offset_xy, np.float32).reshape(-1, 4)


def _move_keypoints(keypoints: Rows, scale_xy: Pair, offset_xy: Pair) -> Rows:
    return np.asarray(keypoints * (*scale_xy, 1) + (*offset_xy, 0), np.float32)


OUTPUTS = (
    RowOutput(wire.BOXES, "boxes_xyxy", "float32", lambda _: (4,), "box_xyxy", move=_move_boxes),
    RowOutput(wire.SCORES, "scores", "float32", lambda _: (), "score", digits=6),
    RowOutput(wire.CLASSES, "class_ids", "int32", lambda _: (), "class_id"),
    RowOutput(
        wire.MASKS, "box_masks", "uint8", lambda info: (info.mask_size,) * 2 if info.mask_size else None
    ),
    RowOutput(
        wire.KEYPOINTS,
        "keypoints",
        "float32",
        lambda info: (info.keypoints, 3) if info.keypoints else None,
        "keypoints",
        move=_move_keypoints,
    ),
    RowOutput(
        wire.ROTATED_BOXES,
        "boxes_cxcywha",
        "float32",
        lambda info: (5,) if info.rotated else None,
        "box_cxcywha",
        digits=5,
        move=rotated.moved,
    ),
)


def row_shapes(info: ModelInfo) -> dict[RowOutput, tuple[int, ...]]:
    """Return the outputs that a model has, each with the shape of one row."""
    return {output: shape for output in OUTPUTS if (shape := output.shape(info)) is not None}


def in_region(columns: Mapping[str, Rows], sent_hw: tuple[int, int], region: Region) -> dict[str, Rows]:
    """Map one frame's columns from the picture that was sent to the region that it was made from."""
    scale_xy, offset_xy = np.divide(region.size_hw, sent_hw)[::-1], np.array(region[:2], np.float64)
    moved = dict(columns)
    for output in OUTPUTS:
        if output.move and output.column in columns:
            moved[output.column] = output.move(columns[output.column], scale_xy, offset_xy)
    if "boxes_cxcywha" in moved:
        moved["boxes_xyxy"] = region.clip(rotated.upright(moved["boxes_cxcywha"]))
    return moved
