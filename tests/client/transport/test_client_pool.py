import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar.transport.pool import BUDGET_BYTES, Pool


class Blocks:
    """Stands for memory, and knows how much of it exists."""

    def __init__(self):
        self.sizes = {}
        self.pool = Pool(self.sizes.__getitem__, lambda blocks: list(map(self.sizes.pop, blocks)))

    def take(self, nbytes, wait_s=0):
        return self.pool.take(nbytes, self.create, time.monotonic() + wait_s)

    def create(self, nbytes):
        self.sizes[block := object()] = nbytes
        return block


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, BUDGET_BYTES // 2) | st.sampled_from(["put_back", "drop"]), max_size=60))
def test_the_budget_holds_and_no_block_is_lent_twice(steps):
    blocks, lent, most_lent = Blocks(), [], 0
    for step in steps:
        if isinstance(step, str):
            if lent:
                getattr(blocks.pool, step)(lent.pop(0))
        elif block := blocks.take(step):
            assert block not in lent
            assert blocks.sizes[block] >= step
            lent.append(block)
        else:
            assert sum(map(blocks.sizes.get, lent)) > BUDGET_BYTES // 2
        most_lent = max(most_lent, len(lent))
        assert sum(blocks.sizes.values()) <= BUDGET_BYTES
        assert len(blocks.sizes) <= most_lent
    blocks.pool.close()
    list(map(blocks.pool.put_back, lent))
    assert blocks.sizes == {}


def test_a_request_over_the_budget_goes_alone_and_the_next_waits_for_it():
    blocks = Blocks()
    huge = blocks.take(BUDGET_BYTES + 1)
    assert blocks.take(1) is None
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(blocks.take, 1, wait_s=60)
        blocks.pool.drop(huge)
    assert list(blocks.sizes) == [waiting.result()]


def test_a_block_that_cannot_be_made_costs_no_budget():
    def refuse(_nbytes):
        raise OSError("no space")

    blocks = Blocks()
    with pytest.raises(OSError, match="no space"):
        blocks.pool.take(BUDGET_BYTES, refuse, 0)
    assert blocks.take(BUDGET_BYTES)
