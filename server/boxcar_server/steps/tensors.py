"""Triton's tensors to arrays and back."""

from typing import Any

import triton_python_backend_utils as triton

from boxcar_server.arrays import Array, cupy, on_host


def to_array(tensor: Any) -> Array:
    """Triton may hand over any input on either side. A GPU array is valid only during this `execute`."""
    return tensor.as_numpy() if tensor.is_cpu() else cupy().from_dlpack(tensor.to_dlpack())


def to_tensor(name: str, array: Array) -> Any:
    """The GPU must have finished with the array, because Triton does not wait for a DLPack capsule."""
    if on_host(array):
        return triton.Tensor(name, array)
    return triton.Tensor.from_dlpack(name, array.__dlpack__(stream=-1))
