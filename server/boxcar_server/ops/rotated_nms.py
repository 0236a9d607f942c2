"""Non-maximum suppression of rotated boxes, by the rule of the predictors that they are trained with."""

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.rotated import gaussians, squared_affinity
from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.boxes import Candidates
from boxcar_server.ops.nms import Kept, nms
from boxcar_server.ops.table import Flag, frames_of

_TILE, _BLOCKS, _GAUSSIAN_WORDS = 64, 4096, 8
_TWIN_TILE = 256


def rotated_nms(
    candidates: Candidates, angles: Array, table: Array, *, room: int, suppress: bool = True
) -> Kept:
    """Keep each candidate unless an earlier one of its class has a ProbIoU above the threshold.

    That earlier one need not be kept itself, which makes this Fast NMS and not the greedy kind. The
    candidates' boxes are those before turning, and `angles` is the head's (B, A, 1). A candidate whose
    angle is not finite is dropped. The table, `room` and `suppress` are as for `nms`.
    """
    if on_host(table):
        left = _twin(candidates, angles, table, suppress)
    else:
        left = _kernel(candidates, angles, table, suppress)
    return nms(candidates._replace(classes=left), table, room=room, suppress=False)


def turned(boxes_xyxy: Array, angles: Array) -> NDArray[np.float32]:
    """Join (N, 4) candidates and their (N,) angles on the host into centre, size and angle."""
    low, high = boxes_xyxy[:, :2], boxes_xyxy[:, 2:]
    return np.column_stack([0.5 * (low + high), high - low, angles]).astype(np.float32)


def _kernel(candidates: Candidates, angles: Array, table: Array, suppress: bool) -> Array:
    frames, capacity = candidates.classes.shape
    shapes = cupy().empty((frames, capacity, _GAUSSIAN_WORDS), np.float32)
    left = cupy().empty((frames, capacity), np.int32)
    tiles, most = cuda.blocks(capacity, _TILE), cuda.blocks(_BLOCKS, frames)
    cuda.launch(
        "rotated_nms.make_gaussians",
        (min(tiles, most), frames),
        _TILE,
        *(candidates.boxes_xyxy, candidates.classes, candidates.rows, candidates.counts, capacity),
        *(cuda.view(angles), shapes, left),
    )
    if suppress:
        grid = (min(tiles * (tiles + 1) // 2, most), frames)
        arguments = (shapes, candidates.counts, capacity, cuda.table_of(table), left)
        cuda.launch("rotated_nms.drop_overlapped", grid, _TILE, *arguments)
    return left


def _twin(candidates: Candidates, angles: Array, table: NDArray[np.int32], suppress: bool) -> Array:
    """Return the classes, with -1 for those dropped. It stops looking once a frame has enough."""
    left = candidates.classes.copy()
    for image, (frame, count) in enumerate(zip(frames_of(table), candidates.counts, strict=True)):
        own_angles = angles[image, candidates.rows[image, :count], 0]
        left[image, :count][~np.isfinite(own_angles)] = -1
        real = np.flatnonzero(left[image, :count] >= 0)
        shapes = gaussians(turned(candidates.boxes_xyxy[image, real], own_angles[real]))
        groups = left[image, real] * (not frame["flags"] & Flag.CLASS_AGNOSTIC)
        limit, kept = _affinity_limit(frame["iou_threshold"]), 0
        for start in range(0, len(real) if suppress and limit < 1 else 0, _TWIN_TILE):
            tile = np.arange(start, min(start + _TWIN_TILE, len(real)))
            survivors = _survivors(tile, shapes, groups, limit)
            left[image, real[np.setdiff1d(tile, survivors)]] = -1
            if (kept := kept + len(survivors)) >= frame["max_detections"]:
                break
    return left


def _survivors(tile: Array, shapes: Array, groups: Array, limit: np.float32) -> Array:
    for start in range(0, tile[0] + 1, _TWIN_TILE):
        earlier = np.arange(start, min(start + _TWIN_TILE, len(groups)))
        own, other = np.nonzero((earlier < tile[:, None]) & (groups[earlier] == groups[tile, None]))
        overlaps = squared_affinity(shapes[earlier[other]], shapes[tile[own]]) > limit
        tile = np.delete(tile, own[overlaps])
    return tile


def _affinity_limit(iou_threshold: np.float32) -> np.float32:
    """The squared affinity at which ProbIoU reaches the threshold, with the predictor's 1e-7 of slack."""
    affinity = iou_threshold * (np.float32(2) - iou_threshold) + np.float32(1e-7)
    return np.float32(affinity * affinity)
