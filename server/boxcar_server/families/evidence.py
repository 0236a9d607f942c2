"""What the numbers in a sample say about its head. A frame of noise holds no objects, so scores are low."""

import re
from typing import Any

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.family import Sample
from boxcar_server.families.grids import are_on_grids

LOW, HIGH = 0.005, 0.03
"""On noise, the median of a class's scores is under the first. No trained class reaches the second."""
NO = -2
"""On noise, the median of a class's logits is under this."""


def are_probabilities(values: Array) -> bool:
    """The margin allows for outputs that were quantised."""
    return bool(values.size and values.min() >= -0.01 and values.max() <= 1.01)


def are_logits(values: Array) -> bool:
    """Whether every column of (..., classes) says "no" for most rows, as those before a sigmoid do."""
    return bool(values.size) and bool(np.all(medians(values) < NO))


def are_class_ids(values: Array) -> bool:
    return bool(values.size) and bool(np.all(values == np.abs(np.round(values))))


def too_few_labels(class_ids: Array, sample: Sample) -> str | None:
    if not sample.classes or class_ids.max() < sample.classes:
        return None
    return f"It finds class {class_ids.max():.0f}, but has only {sample.classes} labels. Give --labels."


def medians(values: Array) -> Array:
    return np.median(values.reshape(-1, values.shape[-1]), axis=0)


def are_scores(values: Array, sample: Sample) -> bool:
    """Probabilities or logits. Where the user names an activation, any logits will do, but no pixels."""
    if are_probabilities(values) or are_logits(values):
        return True
    named = sample.head.activation not in (None, "none")
    return named and bool(values.size) and bool(np.mean(values < 0) > 0.05 and medians(values).max() < 20)


def activation_for(scores: Array) -> dict[str, Any]:
    """The key of `head` that turns these scores into probabilities."""
    return {} if are_probabilities(scores) else {"activation": "sigmoid"}


def has_stray_columns(scores: Array, sample: Sample) -> bool:
    """Whether some columns are low on noise, as classes are, while others are not, and so are no classes."""
    if sample.classes == scores.shape[-1] or not are_probabilities(scores):
        return False
    typical = medians(scores)
    return bool(typical.max() > HIGH and np.any((typical > 0) & (typical < LOW)))


def sum_to_one(scores: Array) -> bool:
    """As those of a softmax that includes a background do."""
    return bool(np.allclose(scores.sum(axis=-1), 1, atol=0.02))


def are_offsets(boxes: Array) -> bool:
    """Decoded boxes have no negative size or far corner."""
    return bool(np.mean(boxes[..., 2:] < 0) > 0.05)


def are_decoded(boxes: Array, sample: Sample) -> bool:
    """False for boxes, (..., 4), on grids that are still measured from their cells."""
    boxes = boxes.reshape(-1, 4)
    if len(boxes) < 500 or not are_on_grids(len(boxes), sample):
        return True
    if are_offsets(boxes):
        return False
    low, high = np.percentile(boxes[:, :2], [25, 75], axis=0)
    if np.median(np.abs(boxes)) >= 1.5 and (high - low).min() < min(sample.height, sample.width) / 8:
        return bool(np.all(high == low))
    # Along a row of cells, one coordinate of a decoded box hardly moves.
    return bool(np.any(np.median(np.abs(np.diff(boxes[:, :2], axis=0)), axis=0) <= 0.05 * (high - low)))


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
        in_pixels = [name for name in boxes if outputs[name].ndim == 4 or np.median(outputs[name]) > 1.5]
        boxes = in_pixels or [name for name in boxes if medians(outputs[name])[2:].min() > HIGH] or named
        boxes = boxes if len(boxes) == 1 else named
    if len(boxes) != 1:
        return None
    scores = beside(boxes[0], sample)
    # Each of these narrows the choice, unless it would leave nothing.
    for fits in (
        lambda name: are_probabilities(outputs[name]) or are_logits(outputs[name]),
        lambda name: not are_class_ids(outputs[name]),
        lambda name: outputs[name].shape[2] > 1,
        lambda name: re.search("score|conf|logit", name, re.IGNORECASE),
        lambda name: medians(outputs[name]).max() < HIGH,
    ):
        scores = list(filter(fits, scores)) or scores
    return {"boxes": boxes[0], "scores": scores[0]} if len(scores) == 1 else None


def beside(name: str, sample: Sample, *taken: str) -> list[str]:
    """The other outputs that have a row for each of this one's."""
    rows = sample.outputs[name].shape[1]
    others = (each for each in sample.of_rank(3) if each not in (name, *taken))
    return [each for each in others if sample.outputs[each].shape[1] == rows]
