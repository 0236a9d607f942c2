"""Putting frames where the letterbox kernel finds them."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops.table import MEMORY
from boxcar_server.runtime.memory import Block, copy_to

_SMALLEST_BLOCK = 32 << 20


class Uploads:
    """Frames that are on this GPU already stay where they are."""

    def __init__(self) -> None:
        self._block = Block(_SMALLEST_BLOCK)
        self._device = cupy().cuda.Device().id
        self.left_in_place = False
        """Whether the last batch had such a frame, which is then read until the batch is finished."""

    def place(self, frames: Sequence[Array], table: NDArray[np.int32]) -> None:
        """Enqueue the uploads, and write into each frame's row where its pixels are."""
        absent = [on_host(frame) or frame.data.device_id != self._device for frame in frames]
        self.left_in_place = not all(absent)
        places = iter(self._block.carve([frame.nbytes for frame in itertools.compress(frames, absent)]))
        rows = []
        for frame, is_absent in zip(frames, absent, strict=True):
            if is_absent:
                frame = frame if frame.flags.c_contiguous else frame.copy(order="C")
                copy_to(address := next(places).ptr, frame)
            else:
                address = frame.data.ptr
            rows.append((address, address >> 32, *frame.strides[:2], *frame.shape[:2]))
        table[: len(rows), MEMORY] = np.array(rows, np.int64)  # Each word keeps its low 32 bits.
