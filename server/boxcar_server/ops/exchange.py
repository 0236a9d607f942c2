"""Calling an operator on another library's arrays, in place and in that library's order of work."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_server.arrays import Array, cupy

Operator = Callable[..., tuple[Array, ...]]
_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and its managed memory


def call(operator: Operator, *arrays: Any) -> tuple[Any, ...]:
    """Give the operator NumPy or CuPy views, or None for None. The first array decides what comes back."""
    gpu, *others = {_gpu_of(array) for array in arrays if array is not None}
    if others:
        raise InvalidInputError("the arrays must all be on the host, or all on one GPU")
    torch: Any = sys.modules.get("torch")  # A caller with tensors has imported it.
    from_torch = torch is not None and isinstance(arrays[0], torch.Tensor)
    views = [_plain(array, torch) if torch and isinstance(array, torch.Tensor) else array for array in arrays]
    if gpu is None:
        results = operator(*(None if view is None else np.asarray(view) for view in views))
        return tuple(map(torch.from_numpy, results) if from_torch else results)
    with cupy().cuda.Device(gpu):
        return _in_torch(operator, views, torch, gpu) if from_torch else _in_cupy(operator, views, gpu)


def _gpu_of(array: Any) -> int | None:
    kind, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    return int(number) if kind in _DLPACK_GPUS else None


def _plain(tensor: Any, torch: Any) -> Any:
    return tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()


def _in_cupy(operator: Operator, arrays: Sequence[Any], gpu: int) -> tuple[Array, ...]:
    """A graph replays into memory that the call has freed, so a captured call's results hold all of it."""
    cuda, blocks = cupy().cuda, []
    allocate = cuda.get_allocator()

    def hold(nbytes: int) -> Any:
        blocks.append(block := allocate(nbytes))
        return _borrowed(block.ptr, nbytes, blocks, gpu)

    with cuda.using_allocator(hold) if cuda.get_current_stream().is_capturing() else contextlib.nullcontext():
        return operator(*map(_as_cupy, arrays))


def _in_torch(operator: Operator, arrays: Sequence[Any], torch: Any, gpu: int) -> tuple[Any, ...]:
    """PyTorch's allocator knows which memory each of its graphs needs."""
    cuda = cupy().cuda

    def allocate(nbytes: int) -> Any:
        block = torch.empty(nbytes, dtype=torch.uint8, device=f"cuda:{gpu}")
        return _borrowed(block.data_ptr(), nbytes, block, gpu)

    stream = cuda.ExternalStream(torch.cuda.current_stream(gpu).cuda_stream, gpu)
    with torch.cuda.device(gpu), stream, cuda.using_allocator(allocate):
        views = (
            cupy().asarray(each) if isinstance(each, torch.Tensor) else _as_cupy(each) for each in arrays
        )
        return tuple(map(torch.from_dlpack, operator(*views)))


def _as_cupy(array: Any) -> Array | None:
    """DLPack puts the producer's work before ours on the GPU, with no wait on the host."""
    return array if array is None or isinstance(array, cupy().ndarray) else cupy().from_dlpack(array)


def _borrowed(address: int, nbytes: int, owner: object, gpu: int) -> Any:
    cuda = cupy().cuda
    return cuda.MemoryPointer(cuda.UnownedMemory(address, nbytes, owner, gpu), 0)
