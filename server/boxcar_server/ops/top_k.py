"""The best keys of each list, in order."""

import numpy as np

from boxcar_server.arrays import cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.keys import Keys

_TILE, _MOST_BLOCKS = 1024, 128


def top_k(keys: Keys, *, k: int) -> Keys:
    """Return the greatest min(k, N) keys of each list, falling, then zeros. May reorder `keys`."""
    lists, capacity = keys.values.shape
    k = min(k, capacity)
    if on_host(keys.values):
        return _twin(keys, k)
    best = Keys(cupy().empty((lists, k), np.uint64), cupy().empty(lists, np.int32))
    grid = (min(cuda.blocks(capacity, _TILE), _MOST_BLOCKS), lists)
    cuda.launch("top_k.sort_tiles", grid, _TILE, *keys, capacity)
    cuda.launch("top_k.merge_tiles", grid, _TILE, *keys, capacity, k, *best)
    return best


def _twin(keys: Keys, k: int) -> Keys:
    best = np.zeros((len(keys.values), k), np.uint64)
    for row, values, count in zip(best, keys.values, keys.counts, strict=True):
        row[: min(count, k)] = np.sort(values[:count])[::-1][:k]
    return Keys(best, np.minimum(keys.counts, k).astype(np.int32))
