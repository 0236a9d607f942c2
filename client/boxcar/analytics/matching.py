"""Which box belongs to which track: the pairing under which the frame is likeliest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.results.detections import Detections

# These are logarithms of odds, as are the costs that a caller adds.
MATCH_ODDS = 13.0
"""For a box with a score of 1, just where a steady track expects it, against no match at all."""
SCORE_WEIGHT = 1.5
TAILS = 4.0
"""The degrees of freedom of Student's t. A half-hidden object's box is far off, and must still match."""

_TO_CENTRE_AND_SIZE = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])


class Sightings(NamedTuple):
    """One frame's rows, as matching needs them."""

    boxes: NDArray[np.float64]
    """(N, 4): the centre, and the logarithms of width and height."""
    odds: NDArray[np.float64]
    """Of a perfect match. They are minus infinity for a row that is no box."""
    class_ids: NDArray[np.int32]

    @classmethod
    def of(cls, found: Detections) -> "Sightings":
        with np.errstate(all="ignore"):
            boxes = found.boxes_xyxy @ _TO_CENTRE_AND_SIZE
            boxes[:, 2:] = np.log(boxes[:, 2:])
            odds = MATCH_ODDS + SCORE_WEIGHT * np.log(found.scores, dtype=np.float64)
            usable = np.isfinite(boxes.sum(axis=1) + odds)
        if not usable.all():
            boxes[~usable], odds[~usable] = 0, -np.inf
        return cls(boxes, odds, found.class_ids)

    def only(self, rows: list[int]) -> "Sightings":
        return Sightings(self.boxes[rows], self.odds[rows], self.class_ids[rows])


def pairs(expected: Sequence[Sequence[float]], seen: Sightings) -> list[tuple[int, int]]:
    """Return indices of tracks and rows.

    Each track gives `Motion.expect`, a cost for any box, a cost for one of another class, and its class.
    """
    from scipy.optimize import linear_sum_assignment

    table = np.array(expected)
    errors = (seen.boxes - table[:, None, :4]) * table[:, None, 4:8]
    costs = (TAILS + 4) / 2 * np.log1p(np.einsum("tbk,tbk->tb", errors, errors) / TAILS)
    costs += table[:, 8:9] + table[:, 9:10] + table[:, 10:11] * (table[:, 11:] != seen.class_ids)
    odds = np.fmax(seen.odds - costs, 0)
    tracks, rows = linear_sum_assignment(odds, maximize=True)
    chosen = zip(tracks.tolist(), rows.tolist(), odds[tracks, rows].tolist(), strict=True)
    return [(track, row) for track, row, its_odds in chosen if its_odds > 0]


def overlaps(boxes_xyxy: NDArray[np.float32], row: int, others: list[int]) -> NDArray[np.float32]:
    """Return the IoU of one row with each of some others."""
    box, boxes = boxes_xyxy[row], boxes_xyxy[others]
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return np.asarray(shared / (areas - shared))
