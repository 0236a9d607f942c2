"""Greedy non-maximum suppression for a whole batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.boxes import Candidates
from boxcar_server.ops.table import Flag, frames_of

_CHUNK, _MOST_SEARCHED = 1024, 5120
_SEARCH_BLOCKS, _SEARCH_THREADS = 1024, 256


class Kept(NamedTuple):
    indices: Array
    """(B, K) int32, into the candidates, rising; -1 past the count."""
    counts: Array


def nms(candidates: Candidates, table: Array, *, room: int, suppress: bool = True) -> Kept:
    """Keep each candidate unless a kept, earlier one of its class has an IoU above the threshold.

    The table gives each frame's threshold, its most detections (at most `room`), and whether classes
    matter. IoU is in FP32. Without `suppress`, the best candidates are kept as they are.
    """
    if on_host(table):
        return _twin(candidates, table, room, suppress)
    frames, capacity = candidates.classes.shape
    kept = Kept(cupy().empty((frames, room), np.int32), cupy().empty(frames, np.int32))
    inputs = (candidates.boxes_xyxy, candidates.classes, candidates.counts, capacity, cuda.table_of(table))
    searched = min(cuda.blocks(capacity, _CHUNK) * _CHUNK, _MOST_SEARCHED)
    rivals = cupy().empty((frames, searched // 32, searched), np.uint32) if suppress else None
    if suppress:
        grid = (cuda.blocks(_SEARCH_BLOCKS, frames), frames)
        cuda.launch("nms.find_rivals", grid, _SEARCH_THREADS, *inputs, searched, rivals)
    cuda.launch("nms.settle", (frames,), _CHUNK, *inputs, searched, rivals, room, *kept)
    return kept


def iou(box: Array, boxes: Array) -> Array:
    """Of xyxy boxes, broadcast against each other. Boxes that share no area have 0."""
    (x1, y1, x2, y2), (u1, v1, u2, v2) = np.moveaxis(box, -1, 0), np.moveaxis(boxes, -1, 0)
    width, height = np.minimum(x2, u2) - np.maximum(x1, u1), np.minimum(y2, v2) - np.maximum(y1, v1)
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    union = (x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def _twin(candidates: Candidates, table: NDArray[np.int32], room: int, suppress: bool) -> Kept:
    kept = Kept(np.full((len(table), room), -1, np.int32), np.zeros(len(table), np.int32))
    for image, (frame, count) in enumerate(zip(frames_of(table), candidates.counts, strict=True)):
        boxes, classes = candidates.boxes_xyxy[image, :count], candidates.classes[image, :count]
        if frame["flags"] & Flag.PLUS_ONE:
            boxes = boxes + np.array([0, 0, 1, 1], np.float32)
        groups = np.zeros_like(classes) if frame["flags"] & Flag.CLASS_AGNOSTIC else classes
        waiting = np.flatnonzero(classes >= 0)
        while len(waiting) and kept.counts[image] < min(frame["max_detections"], room):
            best, waiting = waiting[0], waiting[1:]
            kept.indices[image, kept.counts[image]] = best
            kept.counts[image] += 1
            if suppress:
                rivals = groups[waiting] == groups[best]
                rivals[rivals] = (
                    iou(boxes[best], boxes.take(waiting[rivals], axis=0)) > frame["iou_threshold"]
                )
                waiting = waiting[~rivals]
    return kept
