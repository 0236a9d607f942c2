"""Copies and buffers on the GPU. Copies go on the current stream."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from boxcar_server.arrays import Array, cupy, on_host

_ANY_DIRECTION = 4  # cudaMemcpyDefault
_STACK_SIZE = 0  # cudaLimitStackSize
_ALIGNMENT, _LARGEST_KEPT = 256, 256 << 20


class Block:
    """GPU memory that each batch's frames reuse."""

    def __init__(self, smallest: int) -> None:
        self._smallest, self._memory = smallest, cupy().cuda.Memory(smallest)

    def carve(self, sizes: Sequence[int]) -> list[Any]:
        """Return a CuPy pointer for each number of bytes. They take the place of those of the last call."""
        padded = (-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)
        *starts, needed = itertools.accumulate(padded, initial=0)
        self._reserve(needed)
        return [cupy().cuda.MemoryPointer(self._memory, start) for start in starts]

    def _reserve(self, needed: int) -> None:
        """Grow by doubling. A block that a few huge photos needed is not kept."""
        if needed > self._memory.size or needed <= _LARGEST_KEPT < self._memory.size:
            self._memory = cupy().cuda.Memory(0)  # The old block goes before the new one comes.
            doubled = max(self._smallest, 1 << (needed - 1).bit_length())
            self._memory = cupy().cuda.Memory(max(needed, min(doubled, _LARGEST_KEPT)))


def give_back_stacks() -> None:
    """The driver reserves a stack for each thread that a GPU can hold, which is 264 MiB on an H100.

    It reserves again what a kernel needs, when that kernel is launched.
    """
    cupy().cuda.runtime.deviceSetLimit(_STACK_SIZE, 0)


def copy_to(address: int, source: Array) -> None:
    """Copy a contiguous host or GPU array. Only pageable host memory may be reused at once."""
    cuda = cupy().cuda
    start = source.ctypes.data if on_host(source) else source.data.ptr
    cuda.runtime.memcpyAsync(address, start, source.nbytes, _ANY_DIRECTION, cuda.get_current_stream().ptr)


def copy_into(target: Array, row: int, source: Array) -> None:
    if (
        source.dtype != target.dtype
        or source.shape[1:] != target.shape[1:]
        or row + len(source) > len(target)
    ):
        raise ValueError(
            f"{source.dtype} {source.shape} does not fit at row {row} of {target.dtype} {target.shape}"
        )
    copy_to(target.data.ptr + row * target.strides[0], source)


def pinned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """A NumPy array of zeros that kernels can write to, and that copies read without staging."""
    count = math.prod(shape)
    memory = cupy().cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
    array = np.frombuffer(memory, dtype, count).reshape(shape)
    array[...] = 0
    return array
