"""The machine's GPUs, asked of the driver itself: that needs no CuPy, and makes no CUDA context."""

import ctypes
import functools
from typing import NamedTuple

from boxcar import BoxcarError
from boxcar_server.spec import Spec

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


class Gpu(NamedTuple):
    name: str
    capability: str
    memory_gib: int

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


class Driver(NamedTuple):
    cuda: tuple[int, int]
    """The newest CUDA that it runs."""
    gpus: tuple[Gpu, ...]


@functools.cache
def find_driver() -> Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    if cuda.cuInit(0) == 0:
        cuda.cuDeviceGetCount(ctypes.byref(count))
    found = tuple(_describe(cuda, ordinal) for ordinal in range(count.value))
    return Driver((version.value // 1000, version.value % 1000 // 10), found)


def gpus() -> tuple[Gpu, ...]:
    driver = find_driver()
    return driver.gpus if driver else ()


def serving_gpus(spec: Spec) -> list[Gpu]:
    present = gpus()
    if max(spec.serving.gpus) >= len(present):
        raise BoxcarError(
            f"{spec.name} is for GPU {max(spec.serving.gpus)}, but this machine has {len(present)}, counted "
            "from 0: change serving.gpus in its boxcar.yaml and build again"
        )
    return [present[index] for index in spec.serving.gpus]


def _describe(cuda: ctypes.CDLL, ordinal: int) -> Gpu:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory := ctypes.c_size_t()), device)
    return Gpu(name.value.decode(), f"{major.value}.{minor.value}", round(memory.value / 2**30))
