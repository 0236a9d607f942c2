"""Gathering what NMS kept, and mapping it from the canvas back to the frame."""

from typing import Any, NamedTuple

import numpy as np

from boxcar.contract import rotated
from boxcar.contract.geometry import Region
from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.boxes import Candidates, placed_bounds
from boxcar_server.ops.head import Head
from boxcar_server.ops.nms import Kept
from boxcar_server.ops.rotated_nms import turned
from boxcar_server.ops.table import Flag, frames_of

_THREADS = 128


class Found(NamedTuple):
    """K slots for each frame. Those past its count hold zeros, and class -1."""

    boxes_xyxy: Array
    """(B, K, 4), in the frame's pixels."""
    canvas_xyxy: Array
    """The same boxes on the canvas, cut to the part with the frame."""
    scores: Array
    classes: Array
    rows: Array
    keypoints: Array
    """(B, K, P, 3), in the frame's pixels; P is 0 without keypoints."""
    counts: Array
    boxes_cxcywha: Array | None = None
    """(B, K, 5), in the frame's pixels, for a head with angles. `boxes_xyxy` is then the box around each."""


def collect(candidates: Candidates, kept: Kept, table: Array, *, head: Head | None = None) -> Found:
    """`head` gives the kept rows their keypoints and angles, if it has any."""
    frames, room = kept.indices.shape
    points = head.point_count if head else 0
    angles = head.angles if head else None
    allocate = np.zeros if on_host(table) else cupy().empty
    found = Found(
        boxes_xyxy=allocate((frames, room, 4), np.float32),
        canvas_xyxy=allocate((frames, room, 4), np.float32),
        scores=allocate((frames, room), np.float32),
        classes=allocate((frames, room), np.int32),
        rows=allocate((frames, room), np.int32),
        keypoints=allocate((frames, room, points, 3), np.float32),
        counts=kept.counts,
        boxes_cxcywha=None if angles is None else allocate((frames, room, 5), np.float32),
    )
    if on_host(table):
        _twin(candidates, kept, table, head, found)
        return found
    keypoints, anchors = head.keypoints if head else None, None
    if head and head.landmarks is not None:
        keypoints, anchors = head.landmarks, head.anchors_cxcywh
    cuda.launch(
        "collect.collect",
        (cuda.blocks(room, _THREADS), frames),
        _THREADS,
        *(*candidates[:4], candidates.scores.shape[1], kept.indices, room),
        *(cuda.view(keypoints), anchors, points, cuda.table_of(table), *found[:6]),
        *(cuda.view(angles), found.boxes_cxcywha),
    )
    return found


def _twin(candidates: Candidates, kept: Kept, table: Array, head: Head | None, found: Found) -> None:
    found.classes[:] = -1
    for image, (frame, count) in enumerate(zip(frames_of(table), kept.counts, strict=True)):
        boxes, scores, classes, rows = (part[image, kept.indices[image, :count]] for part in candidates[:4])
        found.boxes_xyxy[image, :count] = _to_frame(boxes.reshape(-1, 2, 2), frame).reshape(-1, 4)
        found.canvas_xyxy[image, :count] = boxes.clip(*placed_bounds(frame))
        found.scores[image, :count], found.classes[image, :count] = scores, classes
        found.rows[image, :count] = rows
        if head and head.angles is not None and found.boxes_cxcywha is not None and count:
            scale_xy = np.divide(*(frame[[f"{of}width", f"{of}height"]].item() for of in ("", "placed_")))
            offset_xy = frame["roi"][:2] - scale_xy * frame[["left", "top"]].item()
            in_frame = rotated.moved(turned(boxes, head.angles[image, rows, 0]), scale_xy, offset_xy)
            found.boxes_cxcywha[image, :count] = in_frame
            found.boxes_xyxy[image, :count] = _around(in_frame, frame)
        points = found.keypoints[image, :count]
        if head and head.landmarks is not None and head.anchors_cxcywh is not None:
            centre, size = np.split(head.anchors_cxcywh[rows, None], 2, axis=2)
            offsets = head.landmarks[image, rows].reshape(count, head.point_count, 2).astype(np.float32)
            points[..., :2], points[..., 2] = _to_frame(centre + offsets * size, frame), 1
        elif head and head.keypoints is not None:
            points[:] = head.keypoints[image, rows].reshape(points.shape)
            points[..., :2] = _to_frame(points[..., :2], frame)


def _to_frame(points_xy: Array, frame: Any) -> Array:
    low, high = (bound[:2] for bound in placed_bounds(frame))
    size = np.array([frame["width"], frame["height"]], np.float32)
    points_xy = (points_xy - low) / (high - low) * size
    if not frame["flags"] & Flag.UNCLIPPED:
        points_xy = points_xy.clip(0, size)
    return points_xy / size if frame["flags"] & Flag.NORMALIZED else points_xy + frame["roi"][:2].astype("f4")


def _around(boxes_cxcywha: Array, frame: Any) -> Array:
    boxes_xyxy = rotated.upright(boxes_cxcywha)
    if not frame["flags"] & Flag.UNCLIPPED:
        boxes_xyxy = Region(*frame["roi"]).clip(boxes_xyxy)
    return boxes_xyxy / np.tile(frame["roi"][2:], 2) if frame["flags"] & Flag.NORMALIZED else boxes_xyxy
