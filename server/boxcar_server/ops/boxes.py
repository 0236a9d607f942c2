"""Box decoding, for the candidates alone."""

from typing import Any, NamedTuple, get_args

import numpy as np

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.encodings import BoxFormat
from boxcar_server.ops import cuda
from boxcar_server.ops.head import Head
from boxcar_server.ops.keys import Keys, split_keys
from boxcar_server.ops.table import frames_of

_THREADS, _MOST_BLOCKS = 256, 32


class Candidates(NamedTuple):
    """Each frame's candidates by falling score. Entries past its count are undefined."""

    boxes_xyxy: Array
    """(B, N, 4) float32, in canvas pixels."""
    scores: Array
    classes: Array
    """(B, N) int32; -1 marks a candidate that was dropped."""
    rows: Array
    """(B, N) int32, of the head."""
    counts: Array


def decode_boxes(
    head: Head, keys: Keys, table: Array, *, class_count: int, clip: bool = False, min_size: float = 0.0
) -> Candidates:
    """Decode the box of each key, in FP32. With `clip`, cut it to the part of the canvas with the frame.

    Flipped corners are put in order. A box that is not finite, or has a side under `min_size`, is dropped.
    """
    frames, capacity = keys.values.shape
    xp = np if on_host(table) else cupy()
    found = Candidates(
        boxes_xyxy=xp.empty((frames, capacity, 4), np.float32),
        scores=xp.empty((frames, capacity), np.float32),
        classes=xp.empty((frames, capacity), np.int32),
        rows=xp.empty((frames, capacity), np.int32),
        counts=keys.counts,
    )
    boxes = head.boxes if head.boxes.ndim == 4 else head.boxes[:, :, None]
    boxes = xp.broadcast_to(boxes, (*boxes.shape[:2], class_count, boxes.shape[3]))
    if xp is np:
        _twin(head, boxes, keys, table, clip, min_size, found)
        return found
    coding = cuda.struct("f4", [*head.variances, *head.box_scale_xy, head.max_log_size, min_size])
    bins = boxes.shape[3] // 4 if head.distances else 0
    cuda.launch(
        "boxes.decode_boxes",
        (min(cuda.blocks(capacity, _THREADS), _MOST_BLOCKS), frames),
        _THREADS,
        *(*keys, capacity, class_count, cuda.view(boxes), head.anchors_cxcywh, head.proposals_xyxy),
        *(boxes.shape[1], get_args(BoxFormat).index(head.box_format), bins, coding, clip),
        *(cuda.table_of(table), *found[:4]),
    )
    return found


def placed_bounds(frame: Any) -> tuple[Array, Array]:
    """The lowest and highest xyxy that lie on a frame's part of the canvas."""
    low = np.array([frame["left"], frame["top"]] * 2, np.float32)
    return low, low + np.array([frame["placed_width"], frame["placed_height"]] * 2, np.float32)


def _twin(
    head: Head, raw: Array, keys: Keys, table: Array, clip: bool, min_size: float, found: Candidates
) -> None:
    for image, (frame, count) in enumerate(zip(frames_of(table), keys.counts, strict=True)):
        present = keys.values[image, :count] != 0
        scores, indices = split_keys(keys.values[image, :count])
        rows, classes = np.divmod(indices * present, raw.shape[2])
        with np.errstate(over="ignore", invalid="ignore"):
            boxes = _corners(head, raw[image, rows, classes].astype(np.float32), image, rows)
            boxes = boxes * np.array(head.box_scale_xy * 2, np.float32)
            valid = present & np.isfinite(boxes).all(axis=1)
            boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
            if clip:
                boxes = boxes.clip(*placed_bounds(frame))
            valid &= (boxes[:, 2:] - boxes[:, :2] >= np.float32(min_size)).all(axis=1)
        found.boxes_xyxy[image, :count] = np.where(valid[:, None], boxes, 0)
        found.scores[image, :count] = np.where(valid, scores, 0)
        found.classes[image, :count] = np.where(valid, classes, -1)
        found.rows[image, :count] = rows


def _corners(head: Head, boxes: Array, image: int, rows: Array) -> Array:
    if head.distances and head.anchors_cxcywh is not None:
        centre, size = np.split(head.anchors_cxcywh[rows], 2, axis=1)
        sides = _mean_of_bins(boxes) if boxes.shape[1] > 4 else boxes
        return np.concatenate([centre - sides[:, :2] * size, centre + sides[:, 2:] * size], axis=1)
    if head.proposals_xyxy is not None:
        around = head.proposals_xyxy[image, rows]
        size = around[:, 2:] - around[:, :2]
        centre, size = _from_anchor(head, boxes, around[:, :2] + 0.5 * size, size)
    elif head.anchors_cxcywh is not None:
        centre, size = _from_anchor(head, boxes, *np.split(head.anchors_cxcywh[rows], 2, axis=1))
    elif head.box_format == "cxcywh":
        centre, size = boxes[:, :2], boxes[:, 2:]
    else:
        return boxes if head.box_format == "xyxy" else boxes[:, [1, 0, 3, 2]]
    return np.concatenate([centre - 0.5 * size, centre + 0.5 * size], axis=1)


def _mean_of_bins(logits: Array) -> Array:
    bins = logits.shape[1] // 4
    powers = np.exp(logits.astype(np.float64)).reshape(-1, 4, bins)
    return (powers @ np.arange(bins) / powers.sum(axis=2)).astype(np.float32)


def _from_anchor(head: Head, offsets: Array, centre: Array, size: Array) -> tuple[Array, Array]:
    offsets = offsets * np.array(head.variances, np.float32)
    log_size = np.minimum(offsets[:, 2:], np.float32(head.max_log_size)).astype(np.float64)
    return offsets[:, :2] * size + centre, np.exp(log_size).astype(np.float32) * size
