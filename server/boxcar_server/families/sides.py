"""Boxes of per-level heads, coded as how far their left, top, right and bottom lie from a cell."""

from typing import NamedTuple

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import NO, are_probabilities, medians
from boxcar_server.families.family import Sample
from boxcar_server.families.levels import Levels, find_levels
from boxcar_server.families.rows import leading_probabilities
from boxcar_server.families.tensor import Tensor

YOLO_BINS = 16


class Sides(NamedTuple):
    levels: Levels
    roles: dict[str, Tensor]
    """The boxes and the scores."""
    bins: int
    """For each side; 1 where it is a plain distance."""
    others: list[Tensor]
    """What else the rows hold."""


def find_sides(sample: Sample, levels: Levels | None = None) -> Sides | None:
    """Levels of scores and sides, in tensors of their own or side by side in one."""
    if (levels := levels or find_levels(sample)) is None:
        return None
    split = levels
    if not levels.scores:
        split = levels._replace(
            parts=[each for part in levels.parts for each in _split(part, levels, sample)]
        )
    scores = split.scores
    geometry = [part for part in split.parts if part not in scores]
    bins = {part: count for part in geometry if (count := _count_bins(part, levels, sample))}
    # Mask coefficients and keypoints can pass for bins, but not for plain sides or for YOLO's.
    boxes = [part for part in bins if len(bins) == 1 or bins[part] in (1, YOLO_BINS)]
    if len(scores) != 1 or len(boxes) != 1:
        return None
    roles = {"boxes": boxes[0], "scores": _without_best(scores[0])}
    return Sides(levels, roles, bins[boxes[0]], [part for part in geometry if part not in boxes])


def are_distances(boxes: Tensor, levels: Levels, sample: Sample) -> bool:
    """Offsets are often negative, and decoded boxes follow their cells across the finest grid."""
    if boxes.shape[2] != 4 or levels.came_joined or np.mean(boxes.values < 0, axis=1).max() > 0.05:
        return False
    corners, strides = levels.cells(sample)
    finest = strides[:, 0] == levels.strides[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        return not np.any(np.corrcoef(corners[finest, 0], boxes.values[0, finest].T)[0, 1:] > 0.9)


def are_in_pixels(found: Sides, sample: Sample) -> bool:
    """At the coarsest level, plain sides reach a few strides, which is many pixels."""
    stride = found.levels.strides[-1]
    coarsest = found.levels.cells(sample)[1][:, 0] == stride
    return bool(np.median(found.roles["boxes"].values[0, coarsest]) > stride / 2)


def _count_bins(boxes: Tensor, levels: Levels, sample: Sample) -> int:
    """How many columns each side has, or 0 if these are no sides."""
    bins, spare = divmod(boxes.shape[2], 4)
    if spare or bins < 5:
        return int(are_distances(boxes, levels, sample))
    are_pixels = np.abs(medians(boxes.values)).max() > 30
    return 0 if are_pixels or sum(map(are_probabilities, boxes.values[0].T)) >= bins else bins


def _split(part: Tensor, levels: Levels, sample: Sample) -> list[Tensor]:
    """The scores come first, or else follow YOLO's sides and may be followed by keypoints."""
    width, ways = part.shape[2], []
    classes = _leading_scores(part.values[0])
    classes -= (classes - width) % 4  # A side's first bins can be as low as a class's logit.
    if classes > 0 and _count_bins(part.columns(classes), levels, sample):
        ways.append([part.columns(0, classes), part.columns(classes)])
    for start in (4, 4 * YOLO_BINS):
        end = start + _leading_scores(part.values[0, :, start:])
        sides, *_ = pieces = part.columns(0, start), part.columns(start, end), part.columns(end)
        # The mean of a side's bins is near 1 in YOLO, so a low one shows the logits of classes.
        if end > start and _count_bins(sides, levels, sample) and _side_means(sides).min() > NO:
            ways.append([piece for piece in pieces if piece.shape[2]])
    return ways[0] if len(ways) == 1 else [part]


def _side_means(sides: Tensor) -> Array:
    return medians(sides.values).reshape(4, -1).mean(axis=1)


def _leading_scores(columns: Array) -> int:
    return leading_probabilities(columns) or int(np.cumprod(np.median(columns, axis=0) < NO).sum())


def _without_best(scores: Tensor) -> Tensor:
    """Some exporters put each row's best score before its scores, where an objectness would be."""
    values = scores.values[0]
    is_best = values.shape[1] > 1 and np.array_equal(values[:, 0], values[:, 1:].max(axis=1))
    return scores.columns(1) if is_best else scores
