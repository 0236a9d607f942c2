"""Helpers for code that takes NumPy and CuPy arrays alike."""

from typing import Any, TypeAlias

import numpy as np

from boxcar.contract.cuda import cupy as cupy

Array: TypeAlias = Any
"""A `numpy.ndarray` or a `cupy.ndarray`. CuPy ships no types, and may not be installed."""

_OUT_OF_MEMORY = 2


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray)


def is_cuda_error(error: Exception) -> bool:
    """Running out of memory does not count: the next batch may well fit."""
    from_cuda = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
    return from_cuda and getattr(error, "status", None) != _OUT_OF_MEMORY
