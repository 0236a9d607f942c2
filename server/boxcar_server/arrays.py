"""Helpers for code that takes NumPy and CuPy arrays alike."""

import functools
from typing import Any, TypeAlias

import numpy as np

from boxcar import BoxcarError

Array: TypeAlias = Any
"""A `numpy.ndarray` or a `cupy.ndarray`. CuPy ships no types, and may not be installed."""

_OUT_OF_MEMORY = 2


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray)


@functools.cache
def cupy() -> Any:
    """CuPy, with the compiler that it needs already loaded, since CuPy 13 does not look in wheels."""
    try:
        import cupy
        from cuda.pathfinder import load_nvidia_dynamic_lib
    except ModuleNotFoundError as error:
        raise BoxcarError(
            f"the GPU path needs {error.name}: install boxcar-triton with its [cuda13] or [cuda12] extra"
        ) from error
    load_nvidia_dynamic_lib("nvrtc")
    return cupy


def is_cuda_error(error: Exception) -> bool:
    """Running out of memory does not count: the next batch may well fit."""
    from_cuda = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
    return from_cuda and getattr(error, "status", None) != _OUT_OF_MEMORY
