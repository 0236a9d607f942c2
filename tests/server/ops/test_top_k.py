import numpy as np
import pytest

from boxcar_server.ops.keys import Keys, make_keys, split_keys
from boxcar_server.ops.levels import key_levels
from boxcar_server.ops.top_k import top_k


@pytest.mark.parametrize(
    ("counts", "k"),
    [
        ([0, 1, 2, 33, 1023, 1024, 1025, 4097], 5000),
        ([5, 3000, 9000], 1000),
        ([140_000], 1000),
        ([40_000], 32768),
    ],
)
def test_keeps_the_best_scores_and_ties_go_to_the_lower_index(run, rng, counts, k):
    room = max(counts)
    scores = rng.normal(size=(len(counts), room)).astype(np.float16) + np.float16(0)
    indices = rng.permuted(np.tile(np.arange(room), (len(counts), 1)), axis=1)
    best = run(top_k, Keys(make_keys(scores, indices), np.array(counts, np.int32)), k=k)
    for row, count in enumerate(counts):
        order = np.lexsort((indices[row, :count], -scores[row, :count]))[:k]
        assert best.counts[row] == len(order)
        np.testing.assert_equal(
            split_keys(best.values[row, : len(order)]), (scores[row, order], indices[row, order])
        )
        assert not best.values[row, len(order) :].any()


def test_equal_keys_are_all_kept(run, rng):
    values = rng.integers(0, 3, (1, 5000)).astype(np.uint64)
    best = run(top_k, Keys(values.copy(), np.array([5000], np.int32)), k=5000)
    np.testing.assert_array_equal(best.values[0], np.sort(values[0])[::-1])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_each_level_gets_its_own_list(run, dtype):
    logits = np.array([[1, -3, 2, 5, np.nan], [0, 0, 0, -1, -2]], dtype)
    keys = run(key_levels, logits, np.array([0, 3, 5], np.int32), longest=3, threshold=-1.0)
    assert keys.counts.tolist() == [3, 2, 3, 2]
    lists = [row[:count] for row, count in zip(*keys, strict=True)]
    found = [list(zip(*split_keys(row[row != 0]), strict=True)) for row in lists]
    assert found == [[(1, 0), (2, 4)], [(5, 7)], [(0, 0), (0, 2), (0, 4)], [(-1, 7)]]
