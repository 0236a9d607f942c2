"""Pairing the boxes of two results."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar import Detections
from boxcar.contract.rotated import prob_iou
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
    # ProbIoU cannot see a square turn, but the upright box around it changes.
    overlapping = (
        np.minimum(iou(box.boxes_xyxy, others.boxes_xyxy), overlap(box, others)) >= tolerance.box_iou
    )
    return np.asarray(overlapping | (apart_px(box, others) <= tolerance.box_px))


def overlap(box: Detections, others: Detections) -> NDArray[np.floating[Any]]:
    """As NMS measures it: IoU, or ProbIoU for rotated boxes."""
    if box.boxes_cxcywha is None or others.boxes_cxcywha is None:
        return np.asarray(iou(box.boxes_xyxy, others.boxes_xyxy))
    return prob_iou(box.boxes_cxcywha, others.boxes_cxcywha)


def nearest(box: Detections, others: Detections, among: NDArray[np.bool_]) -> int | None:
    rows = np.flatnonzero(among)
    return int(rows[apart_px(box, others)[rows].argmin()]) if len(rows) else None


def apart_px(first: Detections, second: Detections) -> NDArray[np.float32]:
    """How far the furthest side has moved, or for rotated boxes the furthest corner."""
    if first.boxes_cxcywha is None and second.boxes_cxcywha is None:
        return np.asarray(np.abs(first.boxes_xyxy - second.boxes_xyxy).max(axis=1))
    turns = (np.roll(second.corners(), turn, axis=1) for turn in range(4))  # Any corner may come first.
    return np.asarray(np.min([np.abs(first.corners() - each).max(axis=(1, 2)) for each in turns], axis=0))
