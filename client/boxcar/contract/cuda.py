"""CuPy, which loads on first use, and the CUDA libraries that pip installs beside it."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

from boxcar.contract.errors import BoxcarError


@functools.cache
def cupy() -> Any:
    """With the compiler that it needs already loaded, since CuPy 13 does not look in wheels."""
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise BoxcarError(
            f"the GPU needs {error.name}: install boxcar-triton with its [cuda13] or [cuda12] extra"
        ) from error
    load_wheel_library("nvrtc")
    return cupy


def load_wheel_library(name: str) -> None:
    """Without a wheel, the system's is used."""
    pattern = f"nvidia/*/lib/{library_file(name)}"
    if library := next((file for folder in sys.path for file in Path(folder).glob(pattern)), None):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def library_file(name: str) -> str:
    """For CuPy's own CUDA version: PyTorch may bring another."""
    from cupy.cuda import driver

    return f"lib{name}.so.{driver.get_build_version() // 1000}"
