"""One row for each object, from detections in windows that overlap.

A box is cut where it touches an edge of its window that is no edge of the picture. Two boxes are compared
only where both could see, so a piece matches the object that it was cut from. An object that some window
saw whole keeps that window's row. One that none did is put together from its pieces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract import rotated
from boxcar.contract.geometry import Region
from boxcar.results.detections import COLUMNS, Detections

SAME_IOU = 0.5
FACING_IOU = 0.15
"""For pieces that were cut on opposite sides of one seam. Those of a slanting object overlap little."""
PIECE_INSIDE = 0.8
"""A piece with this much of its area in another window's box is no object of its own."""
EDGE_SHARE, EDGE_PIXELS = 0.01, 2
"""A box touches an edge from this share of its window's side, or from this many pixels."""
PAIRS_AT_ONCE = 1 << 18

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


def merge(parts: Sequence[Detections], windows: Sequence[Region], *, class_agnostic: bool) -> Detections:
    """Each part is in the picture's pixels. The first window is the whole, which cuts nothing."""
    names = [name for name in COLUMNS if getattr(parts[0], name) is not None]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    found = replace(parts[0], **columns)
    window_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    edges = np.array(windows, np.float32)[window_of]
    slack = np.maximum(EDGE_SHARE * (edges[:, 2:] - edges[:, :2]).max(axis=1, keepdims=True), EDGE_PIXELS)
    cut = (edges != windows[0]) & ((edges - found.boxes_xyxy) * _OUTWARDS <= slack)
    boxes = np.where(cut, edges + slack * _OUTWARDS, found.boxes_xyxy)  # so that pieces meet at any overlap
    is_whole = ~cut.any(axis=1)

    matches: list[tuple[float, int, int]] = []
    covered = np.zeros(len(found), np.bool_)
    for first, second in _overlapping(boxes, found.class_ids * (not class_agnostic)):
        apart = window_of[first] != window_of[second]
        first, second = first[apart], second[apart]
        likeness, same = _compare(found, boxes, cut, first, second)
        matches += zip((-likeness[same]).tolist(), first[same].tolist(), second[same].tolist(), strict=True)
        shared = _area(_intersection(found.boxes_xyxy[first], found.boxes_xyxy[second]))
        for piece, other in ((first, second), (second, first)):
            inside = shared > PIECE_INSIDE * _area(found.boxes_xyxy[piece])
            covered[piece[inside & ~is_whole[piece] & is_whole[other]]] = True

    kept, scores, whole = [], found.scores.tolist(), is_whole.tolist()
    for group in _groups(sorted(matches), window_of.tolist(), whole):
        best = max(group, key=lambda row: (whole[row], scores[row]))
        if not whole[best] and covered[group].all():
            continue
        if not whole[best] and len(group) > 1:
            _join(found, group, best)
        found.scores[best] = max(scores[row] for row in group)
        kept.append(best)
    rows = np.array(kept, np.intp)
    return found[rows[np.argsort(-found.scores[rows], kind="stable")]]


def _overlapping(boxes: Floats, class_ids: NDArray[np.int32]) -> Iterator[tuple[Rows, Rows]]:
    """The pairs of one class that overlap, in lots. A sweep from the left saves trying every pair."""
    shift = class_ids * (float(np.ptp(boxes)) + 1 if len(boxes) else 0.0)
    order = np.argsort(boxes[:, 0] + shift)
    left, right = (boxes[order, side] + shift[order] for side in (0, 2))
    counts = (np.searchsorted(left, right) - np.arange(len(order)) - 1).clip(0)
    lots = np.cumsum(counts) // PAIRS_AT_ONCE
    for places in np.split(np.arange(len(order)), np.flatnonzero(np.diff(lots)) + 1):
        each = counts[places]
        later = np.arange(each.sum()) - np.repeat(np.cumsum(each) - each - places - 1, each)
        first, second = np.repeat(order[places], each), order[later]
        meet = (boxes[first, 1] < boxes[second, 3]) & (boxes[second, 1] < boxes[first, 3])
        yield first[meet], second[meet]


def _compare(
    found: Detections, boxes: Floats, cut: NDArray[np.bool_], first: Rows, second: Rows
) -> tuple[Floats, NDArray[np.bool_]]:
    """How alike each pair is, and whether that is enough for one object."""
    one, other, one_cut, other_cut = boxes[first], boxes[second], cut[first], cut[second]
    common = _intersection(one, other)
    shared = _area(common)
    areas = _area(np.where(other_cut, common, one)) + _area(np.where(one_cut, common, other))
    likeness = shared / np.maximum(areas - shared, 1e-9)
    is_cut = one_cut.any(axis=1) | other_cut.any(axis=1)
    if found.boxes_cxcywha is not None:  # The upright boxes of slanting neighbours overlap a great deal.
        turned = rotated.prob_iou(found.boxes_cxcywha[first], found.boxes_cxcywha[second])
        likeness = np.where(is_cut, likeness * _in_line(found.boxes_cxcywha, first, second), turned)
    facing = (one_cut & np.roll(other_cut, 2, axis=1)).any(axis=1)
    # Whole boxes go first, so that a piece cannot come between two views of one object.
    return likeness + ~is_cut, likeness > np.where(facing, FACING_IOU, SAME_IOU)


def _in_line(boxes_cxcywha: Floats, first: Rows, second: Rows) -> NDArray[np.bool_]:
    """Whether the shorter box's centre lies in the lane that the longer one runs along."""
    one, other = boxes_cxcywha[first], boxes_cxcywha[second]
    longer = np.where((one[:, 2:4].max(axis=1) >= other[:, 2:4].max(axis=1))[:, None], one, other)
    width, height, angle = longer[:, 2:].T
    angle = np.where(width >= height, angle, angle + np.pi / 2)
    off = (other[:, 1] - one[:, 1]) * np.cos(angle) - (other[:, 0] - one[:, 0]) * np.sin(angle)
    return np.asarray(
        (abs(off) < np.minimum(width, height) / 2) | (abs(width - height) < (width + height) / 5)
    )


def _groups(
    matches: list[tuple[float, int, int]], window_of: list[int], whole: list[bool]
) -> list[list[int]]:
    """Join the likest first. Two boxes that one window told apart stay apart."""
    group_of = [[row] for row in range(len(window_of))]
    for _, first, second in matches:
        one, other = group_of[first], group_of[second]
        if one is other or {window_of[row] for row in one} & {window_of[row] for row in other}:
            continue
        through_a_piece = not (whole[first] and whole[second])
        if through_a_piece and any(whole[row] for row in one) and any(whole[row] for row in other):
            continue
        one += other
        for row in other:
            group_of[row] = one
    return [group for row, group in enumerate(group_of) if group[0] == row]


def _join(found: Detections, pieces: list[int], into: int) -> None:
    """Make one of the pieces' rows describe the whole object."""
    boxes = found.boxes_xyxy[pieces]
    around = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    if found.boxes_cxcywha is not None:
        found.boxes_cxcywha[into] = _rotated_box_around(found.boxes_cxcywha[pieces])
        around = Region(0, 0, *found.size_hw[::-1]).clip(rotated.upright(found.boxes_cxcywha[into]))
    if found.box_masks is not None:
        masks = [_mask_over(found.box_masks[row], found.boxes_xyxy[row], around) for row in pieces]
        found.box_masks[into] = np.max(masks, axis=0)
    if found.keypoints is not None:
        keypoints = found.keypoints[pieces]
        found.keypoints[into] = keypoints[keypoints[..., 2].argmax(axis=0), np.arange(keypoints.shape[1])]
    found.boxes_xyxy[into] = around


def _mask_over(mask: NDArray[np.uint8], box: Floats, around: Floats) -> NDArray[np.uint8]:
    cells = (around.reshape(2, 2) - box[:2]) / np.maximum(box[2:] - box[:2], 1e-3) * len(mask)
    extent, smooth = Image.Transform.EXTENT, Image.Resampling.BILINEAR
    return np.asarray(
        Image.fromarray(mask).transform((len(mask), len(mask)), extent, cells.ravel().tolist(), smooth)
    )


def _rotated_box_around(boxes_cxcywha: Floats) -> Floats:
    """The longest piece knows the angle best."""
    angle = boxes_cxcywha[boxes_cxcywha[:, 2:4].max(axis=1).argmax(), 4]
    axes = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    points = rotated.corners(boxes_cxcywha).reshape(-1, 2) @ axes.T
    low, high = points.min(axis=0), points.max(axis=0)
    return np.array([*((low + high) / 2 @ axes), *(high - low), angle])


def _intersection(one: Floats, other: Floats) -> Floats:
    return np.hstack([np.maximum(one[:, :2], other[:, :2]), np.minimum(one[:, 2:], other[:, 2:])])


def _area(boxes: Floats) -> Floats:
    return np.asarray(np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0))
