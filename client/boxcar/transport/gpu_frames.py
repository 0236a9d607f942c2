"""Frames that are already on a GPU. CuPy loads when the first one arrives."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.cuda import cupy

_DLPACK_CUDA = 2


def is_on_gpu(frame: object) -> bool:
    if isinstance(frame, (np.ndarray, str, bytes)):
        return False
    return _exports_cuda_dlpack(frame) or hasattr(frame, "__cuda_array_interface__")


def _exports_cuda_dlpack(frame: Any) -> bool:
    return hasattr(frame, "__dlpack_device__") and frame.__dlpack_device__()[0] == _DLPACK_CUDA


class GpuFrame:
    """A view of the caller's array, and the point on the caller's stream at which it is complete."""

    def __init__(self, frame: Any) -> None:
        # DLPack is preferred: it orders the producer's stream before ours, which PyTorch's
        # __cuda_array_interface__ does not.
        foreign = not isinstance(frame, cupy().ndarray) and _exports_cuda_dlpack(frame)
        self._array = cupy().from_dlpack(frame) if foreign else cupy().asarray(frame)
        self.shape: tuple[int, ...] = self._array.shape
        self.dtype: np.dtype[Any] = self._array.dtype
        self.device_id: int = self._array.device.id
        with cupy().cuda.Device(self.device_id):
            self._written = cupy().cuda.get_current_stream().record()

    def __getitem__(self, window: tuple[slice, slice]) -> "GpuFrame":
        part = copy.copy(self)
        part._array = self._array[window]
        part.shape = part._array.shape
        return part

    def on_device(self) -> Any:
        self._written.synchronize()  # the reader is another thread, on another stream
        return self._array

    def on_host(self) -> NDArray[np.uint8]:
        pixels: NDArray[np.uint8] = self.on_device().get()
        return pixels
