"""Which box belongs to which track: the pairing under which the frame is likeliest."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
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

    table = np.fromiter(itertools.chain.from_iterable(expected), np.float64).reshape(len(expected), -1)
    errors = (seen.boxes - table[:, None, :4]) * table[:, None, 4:8]
    costs = (TAILS + 4) / 2 * np.log1p(np.einsum("tbk,tbk->tb", errors, errors) / TAILS)
    costs += table[:, 8:9] + table[:, 9:10] + table[:, 10:11] * (table[:, 11:] != seen.class_ids)
    odds = np.fmax(seen.odds - costs, 0)
    tracks, rows = linear_sum_assignment(odds, maximize=True)
    chosen = zip(tracks.tolist(), rows.tolist(), odds[tracks, rows].tolist(), strict=True)
    return [(track, row) for track, row, its_odds in chosen if its_odds > 0]


def overlaps(corners: list[list[float]], row: int, others: Iterable[int]) -> Iterator[tuple[int, float]]:
    """Yield each of the other rows that touches this one, with their IoU."""
    x1, y1, x2, y2 = corners[row]
    for other in others:
        left, top, right, bottom = corners[other]
        if left < x2 and x1 < right and top < y2 and y1 < bottom:
            shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
            yield other, shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared)
