"""How many pixels and bytes a request, and a process, may have. All is checked before any decoding."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator, Sequence

from boxcar import InvalidInputError, OverloadedError
from boxcar.contract.images import check_pixels
from boxcar_server.spec.serving import Limits

LARGE_PIXELS = 3840 * 2160
"""Anything over a 4K frame is large."""
_HUGE_PIXELS = 32_000_000
_HELD_PIXELS = 128_000_000


class Budget:
    """That of one batch, which may take as long to decode as the largest request does."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._spent = limits, 0

    def check_bytes(self, nbytes: int) -> None:
        if nbytes > (most := self._limits.request_bytes):
            raise InvalidInputError(
                f"the request's files have {nbytes:,} bytes, over the limit of {most:,}: send fewer at a time"
            )

    def spend(self, sizes_hw: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
        """Refuse a request's frames, or return them. Only large pictures are ever told to wait."""
        for height, width in set(sizes_hw):
            check_pixels(height, width, max_pixels=self._limits.max_pixels)
        pixels, most = [height * width for height, width in sizes_hw], self._limits.request_pixels
        if sum(pixels) > most:
            raise InvalidInputError(
                f"the request's pictures have {sum(pixels):,} pixels, over the limit of {most:,} "
                "for one request: send fewer at a time"
            )
        large = sum(count for count in pixels if count > LARGE_PIXELS)
        if self._spent + large > most:
            raise OverloadedError("the server is busy with other large pictures: send this request again")
        self._spent += large
        return sizes_hw


def held_whole(pixels: Sequence[int]) -> list[bool]:
    """Which of a batch's pictures may be in the GPU's memory at full size together."""
    totals = itertools.accumulate(count * (count <= _HELD_PIXELS) for count in pixels)
    return [max(count, total) <= _HELD_PIXELS for count, total in zip(pixels, totals, strict=True)]


@contextlib.contextmanager
def one_at_a_time(pixels: int) -> Iterator[None]:
    """Decoding a huge picture can take 2 GB, so all the processes of one Triton take turns at it."""
    if pixels <= _HUGE_PIXELS:
        yield
        return
    triton = os.open(f"/proc/{os.getppid()}", os.O_RDONLY)
    try:
        fcntl.flock(triton, fcntl.LOCK_EX)
        yield
    finally:
        os.close(triton)
