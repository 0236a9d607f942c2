"""Leaving out the boxes that a track cannot reach changes no pairing."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from boxcar.analytics.matching import TAILS, pairs, sightings


def every_pairs_odds(expected, seen):
    errors = (seen[:, :4] - expected[:, None, :4]) * expected[:, None, 4:8]
    spread, cost, label_cost, class_id = expected.T[8:, :, None]
    misfit = (TAILS + 4) / 2 * np.log1p((errors**2).sum(axis=2) / TAILS)
    return (seen[:, 4] - misfit - spread - cost - label_cost * (class_id != seen[:, 5])).clip(0)


@pytest.mark.parametrize("side", [30, 300, 3000])
def test_the_pairing_is_the_best_of_all(side):
    random, matched = np.random.default_rng(side), 0
    for _ in range(100):
        tracks, rows = random.integers(1, 15, 2)
        corners = random.uniform(0, side, (rows, 2))
        boxes = np.hstack([corners, corners + random.uniform(20, 60, (rows, 2))])
        seen = sightings(boxes.tolist(), random.uniform(0.1, 1, rows), random.integers(0, 2, rows)).values()
        low = 0, 0, 3, 3, 0.01, 0.01, 1, 1, 0, 0, 2, 0
        high = side, side, 4, 4, 0.2, 0.2, 5, 5, 8, 8, 5, 2
        expected = random.uniform(low, high, (tracks, 12))
        expected[:, -1] //= 1
        odds = every_pairs_odds(expected, np.array(list(seen)))
        best = [pair for pair in zip(*linear_sum_assignment(odds, True), strict=True) if odds[pair]]
        assert pairs(expected.tolist(), seen) == best
        matched += len(best)
    assert matched
