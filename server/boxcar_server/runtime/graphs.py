"""Capturing work as a CUDA graph."""

from collections.abc import Callable
from typing import Any

from boxcar_server.arrays import cupy
from boxcar_server.stages.stage import Tensors


def capture(enqueue: Callable[[], Tensors]) -> tuple[Any, Tensors]:
    """The CUDA graph of a function's work on the current stream, and the buffers that it will fill."""
    stream = cupy().cuda.get_current_stream()
    enqueue()  # kernels are compiled and engines set up in a first run, which cannot be captured
    stream.synchronize()
    stream.begin_capture()
    try:
        outputs = enqueue()
    finally:
        graph = stream.end_capture()
    graph.upload(stream)
    return graph, outputs
