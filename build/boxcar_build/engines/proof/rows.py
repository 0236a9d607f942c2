"""Comparing two sides' best rows: what each would detect with no threshold and no NMS.

Equal rows give equal detections. Unlike detections, they do not hang on the last bit of a score or of an
overlap, their order means nothing, and a photo of nothing that the model knows has them too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar import Detections
from boxcar_build.engines.proof.tolerances import Tolerance

_SCORE_STEP = 1e-3
"""A GPU's FP16 sigmoid may give no finer steps than half of this, even near zero."""
_LOW_SCORE = 0.1
"""Below it, the tolerance shrinks with the score."""
_SURE = 0.5
"""The confidence above which a keypoint's place means something."""


class Mismatch(NamedTuple):
    unmatched: float
    total: float
    """Both are sums of squared scores, so one sure object counts for more than a hundred idle rows."""
    worst: float = 0
    example: str = ""

    @property
    def share(self) -> float:
        return self.unmatched / self.total if self.total else 0.0


def summed(parts: Iterable[Mismatch]) -> Mismatch:
    unmatched, totals, worsts, examples = zip(*parts, strict=True)
    return Mismatch(sum(unmatched), sum(totals), *max(zip(worsts, examples, strict=True)))


def compare_rows(expected: Detections, got: Detections, tolerance: Tolerance, photo: str) -> Mismatch:
    """`tolerance.box_px` is in the photo's pixels here."""
    alike = _alike(expected, got, tolerance)
    parts = []
    sides = ("missing", expected, got, alike), ("extra", got, expected, alike.T)
    for word, rows, others, matches in sides:
        lone = ~matches.any(axis=1)
        if len(others) >= max(len(rows), 1):  # the match may have fallen just off the end of the other list
            lone &= rows.scores > others.scores.min() + _score_room(rows.scores, tolerance)
        lone &= rows.scores > _SCORE_STEP
        weights = np.square(rows.scores.clip(0, 1), dtype=np.float64)
        example = f"in {photo}, {_described(rows[lone][0])} is {word}" if lone.any() else ""
        parts.append(Mismatch(weights[lone].sum(), weights.sum(), weights[lone].max(initial=0), example))
    return summed(parts)


def _score_room(scores: NDArray[np.float32], tolerance: Tolerance) -> NDArray[np.float32]:
    return np.asarray(_SCORE_STEP + tolerance.score * np.minimum(scores / _LOW_SCORE, 1))


def _alike(first: Detections, second: Detections, tolerance: Tolerance) -> NDArray[np.bool_]:
    """(N, M): which rows are the same in class, score, box, keypoints and mask."""
    higher = np.maximum.outer(first.scores, second.scores)
    alike = np.abs(np.subtract.outer(first.scores, second.scores)) <= _score_room(higher, tolerance)
    alike &= np.equal.outer(first.class_ids, second.class_ids)
    sizes = first.boxes_xyxy[:, 2:] - first.boxes_xyxy[:, :2]
    room_xy = np.maximum(tolerance.box * sizes, tolerance.box_px)
    moved = np.abs(first.boxes_xyxy[:, None] - second.boxes_xyxy)
    alike &= (moved <= np.tile(room_xy, 2)[:, None]).all(axis=2)
    ours, theirs = np.nonzero(alike)
    if first.boxes_cxcywha is not None:  # A box that is turned by a right angle starts at another corner.
        corners, others = first.corners()[ours], second.corners()[theirs]
        turns = [np.abs(corners - np.roll(others, turn, axis=1)).max(axis=(1, 2)) for turn in range(4)]
        alike[ours, theirs] &= np.min(turns, axis=0) <= 2 * room_xy[ours].max(axis=1)
    if first.keypoints is not None and second.keypoints is not None:
        points = first.keypoints[ours]
        moved = np.abs(points - second.keypoints[theirs])
        apart = np.where(points[..., 2] > _SURE, moved[..., :2].max(axis=2), 0).max(axis=1)
        alike[ours, theirs] &= apart <= room_xy[ours].max(axis=1)
        alike[ours, theirs] &= moved[..., 2].mean(axis=1) <= tolerance.score
    if first.box_masks is not None and second.box_masks is not None:
        errors = np.abs(first.box_masks[ours].astype(np.int16) - second.box_masks[theirs])
        alike[ours, theirs] &= errors.mean(axis=(1, 2)) <= 255 * tolerance.mask
    return np.asarray(alike)


def _described(row: Detections) -> str:
    corners = ", ".join(f"{side:.0f}" for side in row.boxes_xyxy[0])
    return f"{row.labels[0]} {row.scores[0]:.3f} at [{corners}]"
