"""Sort keys: a score and an index in one uint64.

A greater key is a higher score or, among equal scores, a lower index. So sorting keys settles ties
the same way whatever order the threads found them in. The key 0 stands for no candidate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array

_SIGN = np.uint32(0x8000_0000)


class Keys(NamedTuple):
    values: Array
    """(S, N) uint64, for S separate lists."""
    counts: Array
    """(S,) int32: how many of each list are set."""


def make_keys(scores: NDArray[Any], indices: NDArray[Any]) -> Array:
    bits = scores.astype(np.float32).view(np.uint32)
    ordered = np.where(bits & _SIGN, ~bits, bits | _SIGN).astype(np.uint64)
    return ordered << np.uint64(32) | (~indices.astype(np.uint32)).astype(np.uint64)


def split_keys(keys: NDArray[np.uint64]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Scores and indices."""
    ordered = (keys >> np.uint64(32)).astype(np.uint32)
    scores = np.where(ordered & _SIGN, ordered & ~_SIGN, ~ordered).view(np.float32)
    return scores, (~keys.astype(np.uint32)).astype(np.int64)
