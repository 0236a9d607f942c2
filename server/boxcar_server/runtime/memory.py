"""Copies and buffers on the GPU. Copies go on the current stream."""

import math

import numpy as np
from numpy.typing import DTypeLike

from boxcar_server.arrays import Array, cupy, on_host

_ANY_DIRECTION = 4  # cudaMemcpyDefault
_STACK_SIZE = 0  # cudaLimitStackSize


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
