"""How much one process of the front holds at once. Past that it refuses, and does not queue."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from boxcar import OverloadedError

MOST_BYTES = 512 << 20
"""Of uploads and decoded pictures. Only a request that is alone may go over it."""


class Capacity:
    """It belongs to one event loop, and so needs no lock."""

    def __init__(self) -> None:
        self._bytes = 0
        self._requests: Counter[str] = Counter()

    @contextlib.contextmanager
    def memory(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that claims bytes until the block ends. A slow sender holds only what it sent."""
        held = 0

        def claim(nbytes: int) -> None:
            nonlocal held
            if self._bytes > held and self._bytes + nbytes > MOST_BYTES:
                raise OverloadedError("the front's memory is full")
            held += nbytes
            self._bytes += nbytes

        try:
            yield claim
        finally:
            self._bytes -= held

    def check_place(self, detector: str, places: int) -> None:
        if self._requests[detector] >= places:
            raise OverloadedError("the front's queue is full")

    @contextlib.contextmanager
    def place(self, detector: str, places: int) -> Iterator[None]:
        """Each detector has its own places, so a slow one does not crowd out the others."""
        self.check_place(detector, places)
        self._requests[detector] += 1
        try:
            yield
        finally:
            self._requests[detector] -= 1
