"""A coarse check of whole outputs, for what the best rows do not show."""

import math

import numpy as np

from boxcar_server.arrays import Array

LARGEST_FP16 = float(np.finfo(np.float16).max)
_NEXT_TO_NOTHING = 0.01


def relative_error(expected: Array, got: Array, *, in_any_order: bool) -> float:
    """The root mean square error over the tensor's own, or infinity if a number has become none.

    Values that FP16 cannot hold are left out. Some only mask a row; the best rows tell if they matter.
    """
    expected, got = expected.ravel(), got.ravel()
    if in_any_order:
        expected, got = np.sort(expected), np.sort(got)
    held = np.abs(expected) <= LARGEST_FP16
    if not held.all():
        expected, got = expected[held], got[held]
    if not np.isfinite(got).all():
        return math.inf
    size = max(float(np.linalg.norm(expected)), _NEXT_TO_NOTHING * math.sqrt(max(expected.size, 1)))
    return float(np.linalg.norm(expected - got)) / size
