"""Which box belongs to which track: the pairing under which the frame is likeliest.

A track can reach only a few boxes, so their odds are worked out on floats, which is quicker than NumPy.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from math import expm1, inf, log, log1p, sqrt

import numpy as np

# These are logarithms of odds, as are the costs that a caller adds.
MATCH_ODDS = 13.0
"""For a box with a score of 1, just where a steady track expects it, against no match at all."""
SCORE_WEIGHT = 1.5
TAILS = 4.0
"""The degrees of freedom of Student's t. A half-hidden object's box is far off, and must still match."""

_POWER = (TAILS + 4) / 2

Sighting = tuple[float, float, float, float, float, int, int]
"""A box's centre, the logarithms of its sides, the odds of a perfect match, its class and its row."""


def sightings(corners: list[list[float]], scores: list[float], class_ids: list[int]) -> dict[int, Sighting]:
    """Return them by row. A row that is no box is left out."""
    seen = {}
    for row, (x1, y1, x2, y2) in enumerate(corners):
        width, height, score = x2 - x1, y2 - y1, scores[row]
        if 0 < width < inf and 0 < height < inf and 0 < score < inf:
            odds = MATCH_ODDS + SCORE_WEIGHT * log(score)
            seen[row] = (x1 + x2) / 2, (y1 + y2) / 2, log(width), log(height), odds, class_ids[row], row
    return seen


def pairs(expected: Sequence[Sequence[float]], seen: Iterable[Sighting]) -> list[tuple[int, int]]:
    """Return indices of tracks and rows.

    Each track gives `Motion.expect`, a cost for any box, a cost for one of another class, and its class.
    """
    choices = _choices(expected, sorted(seen))
    favourites = [(track, max(odds, key=odds.__getitem__)) for track, odds in choices.items()]
    if len({row for _, row in favourites}) == len(favourites):
        return favourites
    from scipy.optimize import linear_sum_assignment

    table = np.zeros((len(expected), 1 + max(map(max, choices.values()))))
    for track, odds in choices.items():
        for row in odds:
            table[track, row] = odds[row]
    tracks, rows = linear_sum_assignment(table, maximize=True)
    chosen = zip(tracks.tolist(), rows.tolist(), strict=True)
    return [(track, row) for track, row in chosen if row in choices.get(track, ())]


def _choices(expected: Sequence[Sequence[float]], seen: list[Sighting]) -> dict[int, dict[int, float]]:
    """By track and row, the odds of each match that beats none at all. `seen` runs from left to right."""
    centres, best = [each[0] for each in seen], max([each[4] for each in seen], default=0.0)
    choices: dict[int, dict[int, float]] = {}
    for track, values in enumerate(expected):
        x, y, log_width, log_height, by_x, by_y, by_width, by_height, spread, cost, label_cost, kind = values
        if (cost := cost + spread) >= best:
            continue
        reach = sqrt(TAILS * expm1((best - cost) / _POWER))  # It is counted in deviations.
        near = seen[bisect(centres, x - reach / by_x) : bisect(centres, x + reach / by_x)]
        for its_x, its_y, its_width, its_height, odds, class_id, row in near:
            if -reach < (down := (its_y - y) * by_y) < reach:
                across = (its_x - x) * by_x
                wider, taller = (its_width - log_width) * by_width, (its_height - log_height) * by_height
                error = across * across + down * down + wider * wider + taller * taller
                odds -= _POWER * log1p(error / TAILS) + cost + label_cost * (class_id != kind)
                if odds > 0:
                    choices.setdefault(track, {})[row] = odds
    return choices


def overlaps(corners: list[list[float]], row: int, others: Iterable[int]) -> Iterator[tuple[int, float]]:
    """Yield each of the other rows that touches this one, with their IoU."""
    x1, y1, x2, y2 = corners[row]
    for other in others:
        left, top, right, bottom = corners[other]
        if left < x2 and x1 < right and top < y2 and y1 < bottom:
            shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
            yield other, shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared)
