"""Pairing the boxes of two results."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from boxcar import Detections
from boxcar_cli.tools.verify.tolerances import SAME_OBJECT, Tolerance
from boxcar_server.ops.nms import iou


def agreement(reference: Iterable[Detections], other: Iterable[Detections]) -> float:
    """Over all frames, the share of both results' boxes with a partner of their class at IoU 0.5 or more.

    It is 1 where both are empty.
    """
    frames = list(zip(reference, other, strict=True))
    boxes = sum(len(first) + len(second) for first, second in frames)
    paired = 2 * sum(len(pair_up(first, second, SAME_OBJECT)) for first, second in frames)
    return paired / boxes if boxes else 1.0


def pair_up(first: Detections, second: Detections, tolerance: Tolerance) -> dict[int, int]:
    """For each row of `first` that has one, its row in `second`. The best scores choose first."""
    pairs, free = {}, np.ones(len(second), bool)
    for row, box in enumerate(first):
        if (partner := nearest(box, second, free & alike(box, second, tolerance))) is not None:
            pairs[row], free[partner] = partner, False
    return pairs


def alike(box: Detections, others: Detections, tolerance: Tolerance) -> NDArray[np.bool_]:
    """Which of the others are this one box, by class, score and place."""
    close = (others.class_ids == box.class_ids) & (np.abs(others.scores - box.scores) <= tolerance.score)
    return np.asarray(close & same_place(box, others, tolerance))


def same_place(box: Detections, others: Detections, tolerance: Tolerance) -> NDArray[np.bool_]:
    overlapping = iou(box.boxes_xyxy, others.boxes_xyxy) >= tolerance.box_iou
    return np.asarray(overlapping | (apart_px(box, others) <= tolerance.box_px))


def nearest(box: Detections, others: Detections, among: NDArray[np.bool_]) -> int | None:
    rows = np.flatnonzero(among)
    return int(rows[apart_px(box, others)[rows].argmin()]) if len(rows) else None


def apart_px(first: Detections, second: Detections) -> NDArray[np.float32]:
    """How far the furthest side has moved."""
    return np.asarray(np.abs(first.boxes_xyxy - second.boxes_xyxy).max(axis=1))
