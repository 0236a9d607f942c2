"""What the numbers in a sample say about its head."""

import math
import re
from typing import Any

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.family import Sample

USUAL_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def are_probabilities(values: Array) -> bool:
    """The margin allows for outputs that were quantised."""
    return bool(values.size and values.min() >= -0.01 and values.max() <= 1.01)


def are_scores(values: Array, sample: Sample) -> bool:
    """Probabilities, or logits where the user has named their activation."""
    return bool(values.size) and (sample.head.activation not in (None, "none") or are_probabilities(values))


def sum_to_one(scores: Array) -> bool:
    """As those of a softmax that includes a background do."""
    return bool(np.allclose(scores.sum(axis=-1), 1, atol=0.02))


def are_offsets(boxes: Array) -> bool:
    """Decoded boxes have no negative size or far corner."""
    return bool(np.mean(boxes[..., 2:] < 0) > 0.05)


def grid_strides(rows: int, sample: Sample, *, per_cell: int = 1) -> tuple[int, ...] | None:
    """The strides of the grids that have this many rows between them."""
    for strides in USUAL_STRIDES:
        cells = sum(math.ceil(sample.height / step) * math.ceil(sample.width / step) for step in strides)
        if cells * per_cell == rows:
            return strides
    return None


def are_on_grids(rows: int, sample: Sample) -> bool:
    return any(grid_strides(rows, sample, per_cell=anchors) for anchors in (1, 3))


def box_layout(boxes: Array, sample: Sample) -> dict[str, Any]:
    """The `box_format` and `normalized` of decoded boxes, (..., 4), that cover the canvas cell by cell."""
    boxes = boxes.reshape(-1, 4)
    normalized = bool(np.median(np.abs(boxes)) < 1.5)
    ordered = np.mean((boxes[:, 2:] >= boxes[:, :2]).all(axis=1)) >= 0.75
    # So are the centres and sizes of boxes as large as the canvas, but a grid's corners average its middle.
    side = 1 if normalized else (sample.height + sample.width) / 2
    if not ordered or (are_on_grids(len(boxes), sample) and boxes.mean() > 0.62 * side):
        return {"box_format": "cxcywh", "normalized": normalized}
    # Cells come row by row, so x jumps back at the end of each row, and y only at the end of a grid.
    centres = boxes[:, :2] + boxes[:, 2:]
    first, second = np.sum(np.diff(centres, axis=0) < -np.median(centres, axis=0), axis=0)
    return {"box_format": "yxyx" if second > 2 * first + 2 else "xyxy", "normalized": normalized}


def boxes_and_scores(sample: Sample) -> dict[str, str] | None:
    """The roles of two outputs, [1,N,4] or [1,N,C,4] and [1,N,C]."""
    outputs = sample.outputs
    boxes = [name for name in sample.of_rank(3) + sample.of_rank(4) if outputs[name].shape[-1] == 4]
    if len(boxes) > 1:  # as with four classes
        named = [name for name in boxes if re.search("box|dets|loc", name, re.IGNORECASE)]
        boxes = named or [name for name in boxes if outputs[name].ndim == 4 or np.median(outputs[name]) > 1.5]
    if len(boxes) != 1:
        return None
    rows = outputs[boxes[0]].shape[1]
    scores = [name for name in sample.of_rank(3) if name != boxes[0] and outputs[name].shape[1] == rows]
    if len(scores) > 1:
        scores = [name for name in scores if re.search("score|conf|logit|label", name, re.IGNORECASE)]
    return {"boxes": boxes[0], "scores": scores[0]} if len(scores) == 1 else None
