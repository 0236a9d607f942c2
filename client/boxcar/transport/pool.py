"""Blocks of shared memory, kept for reuse within a budget of bytes."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

BUDGET_BYTES = 512 << 20
"""For each pool. Only a request that is larger than this by itself goes over it."""
SMALLEST_BLOCK = 1 << 20
LARGEST_STEP = 16 << 20

B = TypeVar("B")


class Pool(Generic[B]):
    """There are never more blocks than have been in use at once, since one that is too small is replaced.

    A block that is taken goes to `put_back` or to `drop`.
    """

    def __init__(self, size_of: Callable[[B], int], release: Callable[[list[B]], None]) -> None:
        """`release` is given the blocks that leave the pool."""
        self._size_of = size_of
        self._release = release
        self._idle: list[B] = []
        self._lent_bytes = 0
        self._lent_blocks = 0
        self._closed = False
        self._returned = threading.Condition(threading.Lock())

    def has_spare(self, nbytes: int, most_blocks: int) -> bool:
        """Whether half of the budget would still be free after such a block was taken."""
        return self._lent_blocks < most_blocks and self._lent_bytes + _rounded(nbytes) <= BUDGET_BYTES // 2

    def take(self, nbytes: int, create: Callable[[int], B] | None, deadline: float) -> B | None:
        """An idle block that is large enough, else a new one. None if the budget stays spent."""
        size = _rounded(nbytes)
        with self._returned:
            while (block := self._take_idle(nbytes)) is None and create and not self._fits(size):
                if not self._returned.wait(deadline - time.monotonic()):
                    return None
            if block is not None or create is None:
                return block
            self._count(size, 1)
            replaced = self._idle[:1]
            del self._idle[:1]
            while self._idle and self._lent_bytes + sum(map(self._size_of, self._idle)) > BUDGET_BYTES:
                replaced.append(self._idle.pop(0))
        try:
            self._release(replaced)
            del replaced  # their memory is freed before more is asked for
            return create(size)
        except BaseException:
            with self._returned:
                self._count(size, -1)
            raise

    def put_back(self, block: B) -> None:
        with self._returned:
            if not self._closed:
                self._idle.append(block)
                self._count(self._size_of(block), -1)
                return
        self.drop(block)

    def drop(self, block: B) -> None:
        with self._returned:
            self._count(self._size_of(block), -1)
        self._release([block])

    def clear(self) -> None:
        with self._returned:
            idle, self._idle = self._idle, []
        self._release(idle)

    def close(self) -> None:
        self._closed = True
        self.clear()

    def _take_idle(self, nbytes: int) -> B | None:
        """The last one used comes first, since it is still in the CPU's cache."""
        for index in reversed(range(len(self._idle))):
            if self._size_of(self._idle[index]) >= nbytes:
                self._count(self._size_of(self._idle[index]), 1)
                return self._idle.pop(index)
        return None

    def _fits(self, size: int) -> bool:
        return not self._lent_blocks or self._lent_bytes + size <= BUDGET_BYTES

    def _count(self, nbytes: int, blocks: int) -> None:
        self._lent_bytes += nbytes * blocks
        self._lent_blocks += blocks
        if blocks < 0:
            self._returned.notify_all()


def _rounded(nbytes: int) -> int:
    """Few sizes make for few replacements: powers of two, and then multiples of `LARGEST_STEP`."""
    if nbytes > LARGEST_STEP:
        return -(-nbytes // LARGEST_STEP) * LARGEST_STEP
    return max(SMALLEST_BLOCK, 1 << (nbytes - 1).bit_length())
