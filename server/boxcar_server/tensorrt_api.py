"""Whichever TensorRT is installed. All of them are driven through one strongly typed API."""

import functools
import importlib
import importlib.util
from typing import Any

from boxcar import BoxcarError

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
INSTALL_HINT = "use NVIDIA's Triton image, or run: pip install tensorrt-cu13 (tensorrt-cu12 with CUDA 12)"


def installed_module() -> str | None:
    return next((name for name in MODULES if importlib.util.find_spec(name)), None)


@functools.cache
def tensorrt() -> Any:
    name = installed_module()
    if name is None:
        raise BoxcarError(f"TensorRT is not installed: {INSTALL_HINT}")
    return importlib.import_module(name)


def is_rtx() -> bool:
    """TensorRT-RTX compiles its kernels when a context is made, and keeps them in a runtime cache."""
    return installed_module() != "tensorrt"


@functools.cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given, so a process has only this one.

    Every builder and runtime needs it, so the standard plugins are registered here. The ONNX parser takes
    RoiAlign, ScatterElements with a reduction and deformable convolution from them. TensorRT-RTX has none.
    """
    trt = tensorrt()
    only = trt.Logger(trt.Logger.ERROR)
    if not is_rtx():
        trt.init_libnvinfer_plugins(only, "")
    return only
