"""Putting frames where the letterbox kernel finds them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops.table import MEMORY
from boxcar_server.runtime.memory import copy_to

_ALIGNMENT, _SMALLEST, _LARGEST_KEPT = 256, 32 << 20, 256 << 20


class Uploads:
    """One block of GPU memory that each batch's host frames reuse. GPU frames stay where they are."""

    def __init__(self) -> None:
        self._block = cupy().cuda.Memory(_SMALLEST)

    def place(self, frames: Sequence[Array], table: NDArray[np.int32]) -> None:
        """Enqueue the uploads, and write each frame's address and strides into its row."""
        self._reserve(sum(_padded(frame) for frame in frames if on_host(frame)))
        free, memory = self._block.ptr, table[:, MEMORY].view(np.uint32)
        for row, frame in enumerate(frames):
            if on_host(frame):
                frame = np.ascontiguousarray(frame)
                address, free = free, free + _padded(frame)
                copy_to(address, frame)
            else:
                address = frame.data.ptr
            memory[row] = [word & 0xFFFF_FFFF for word in (address, address >> 32, *frame.strides[:2])]

    def _reserve(self, needed: int) -> None:
        """Grow by doubling. A block that a few huge photos needed is not kept."""
        if needed > self._block.size or needed <= _LARGEST_KEPT < self._block.size:
            self._block = cupy().cuda.Memory(max(_SMALLEST, 1 << (needed - 1).bit_length()))


def _padded(frame: Array) -> int:
    return int(-(-frame.nbytes // _ALIGNMENT) * _ALIGNMENT)
