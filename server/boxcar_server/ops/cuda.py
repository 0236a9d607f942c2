"""Compiling and launching the kernels. A launch goes on the current stream and waits for nothing."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from boxcar_server.arrays import Array, cupy
from boxcar_server.ops.table import declarations

FOLDER = Path(__file__).parent
OPTIONS = ("--std=c++17", "--fmad=false")
"""Fused multiply-adds round differently from NumPy, which would move boxes across thresholds."""


def source(module: str) -> str:
    return declarations() + (FOLDER / "common.cuh").read_text() + (FOLDER / f"{module}.cu").read_text()


@functools.cache
def _kernel(module: str, name: str) -> Any:
    return cupy().RawKernel(source(module), name, options=OPTIONS)


def launch(kernel: str, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
    """Run "module.function". Python numbers go as 32 bits, None as a null pointer, arrays as pointers."""
    _kernel(*kernel.split("."))(grid, (threads,), tuple(map(_argument, arguments)))


def _argument(value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    if isinstance(value, int):
        return np.int32(value)
    if isinstance(value, float):
        return np.float32(value)
    if isinstance(value, cupy().ndarray) and not value.flags.c_contiguous:
        raise ValueError(f"a kernel needs a contiguous array, got strides {value.strides} for {value.shape}")
    return value


def struct(dtype: str, values: Any) -> Any:
    """A C struct whose members all have one type, passed by value."""
    return np.array(values, dtype).ravel().view(np.dtype([("members", dtype, (np.size(values),))]))


def view(array: Array | None) -> Any:
    """`View` of common.cuh."""
    if array is None:
        return struct("i8", [0] * 6)
    if array.dtype not in (np.float16, np.float32):
        raise TypeError(f"a kernel reads float16 or float32, got {array.dtype}")
    strides = (*array.strides, 0, 0, 0)[:4]
    return struct("i8", [array.data.ptr, *strides, array.dtype == np.float16])


def table_of(table: Array) -> Any:
    """`Table` of common.cuh."""
    return struct("i8", [table.data.ptr, table.strides[0] // 4])


def blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)
