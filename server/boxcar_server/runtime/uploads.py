"""Putting frames where the letterbox kernel finds them."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops.table import MEMORY
from boxcar_server.runtime.memory import copy_to

_ALIGNMENT, _SMALLEST, _LARGEST_KEPT = 256, 32 << 20, 256 << 20


class Uploads:
    """One block of memory that each batch's frames reuse. Those already on this GPU stay where they are."""

    def __init__(self) -> None:
        self._block = cupy().cuda.Memory(_SMALLEST)
        self._device = cupy().cuda.Device().id
        self.left_in_place = False
        """Whether the last batch had such a frame, which is then read until the batch is finished."""

    def place(self, frames: Sequence[Array], table: NDArray[np.int32]) -> None:
        """Enqueue the uploads, and write into each frame's row where its pixels are."""
        absent = [on_host(frame) or frame.data.device_id != self._device for frame in frames]
        self.left_in_place = not all(absent)
        self._reserve(sum(map(_padded, itertools.compress(frames, absent))))
        free, rows = self._block.ptr, []
        for frame, is_absent in zip(frames, absent, strict=True):
            if is_absent:
                frame = frame if frame.flags.c_contiguous else frame.copy(order="C")
                address, free = free, free + _padded(frame)
                copy_to(address, frame)
            else:
                address = frame.data.ptr
            rows.append((address, address >> 32, *frame.strides[:2], *frame.shape[:2]))
        table[: len(rows), MEMORY] = np.array(rows, np.int64)  # Each word keeps its low 32 bits.

    def _reserve(self, needed: int) -> None:
        """Grow by doubling. A block that a few huge photos needed is not kept."""
        if needed > self._block.size or needed <= _LARGEST_KEPT < self._block.size:
            self._block = cupy().cuda.Memory(0)  # the old block goes before the new one comes
            doubled = max(_SMALLEST, 1 << (needed - 1).bit_length())
            self._block = cupy().cuda.Memory(max(needed, min(doubled, _LARGEST_KEPT)))


def _padded(frame: Array) -> int:
    return int(-(-frame.nbytes // _ALIGNMENT) * _ALIGNMENT)
