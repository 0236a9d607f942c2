"""A region proposal network's scores, as one list of keys for each pyramid level."""

import itertools

import numpy as np

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.keys import Keys, make_keys

_THREADS = 256


def key_levels(logits: Array, starts: Array, *, longest: int, threshold: float) -> Keys:
    """From (B, A) logits and the L + 1 int32 bounds of the levels, B * L lists of up to `longest` keys.

    The index is anchor * L + level, so later operators take the level for a class. A logit below
    the threshold gets the key 0.
    """
    frames, levels = len(logits), len(starts) - 1
    if on_host(logits):
        return _twin(logits, starts, longest, threshold)
    keys = Keys(cupy().empty((frames * levels, longest), np.uint64), cupy().empty(frames * levels, np.int32))
    grid = (cuda.blocks(longest, _THREADS), levels, frames)
    cuda.launch(
        "levels.key_levels", grid, _THREADS, cuda.view(logits), starts, levels, longest, threshold, *keys
    )
    return keys


def _twin(logits: Array, starts: Array, longest: int, threshold: float) -> Keys:
    frames, levels = len(logits), len(starts) - 1
    values = np.zeros((frames, levels, longest), np.uint64)
    for level, (start, end) in enumerate(itertools.pairwise(starts)):
        part = logits[:, start:end].astype(np.float32)
        keys = make_keys(part, np.arange(start, end) * levels + level)
        values[:, level, : end - start] = np.where(part >= np.float32(threshold), keys, np.uint64(0))
    return Keys(values.reshape(-1, longest), np.tile(np.diff(starts), frames).astype(np.int32))
