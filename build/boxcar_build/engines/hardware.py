"""The machine's GPUs, asked of the driver itself: that needs no CuPy, and makes no CUDA context."""

import ctypes
import functools
import importlib.metadata
import platform
import re
from typing import NamedTuple

from boxcar import BoxcarError
from boxcar_server.spec import Spec

_INTEGRATED, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 18, 75, 76  # CUdevice_attribute
_CUDA_WHEEL = re.compile(r"(?:cupy-cuda|tensorrt(?:-rtx)?-cu)(\d\d)(?:x|-libs)")
_FIRST_DRIVER = {12: 525, 13: 580}
"""By the major version of CUDA."""


class Gpu(NamedTuple):
    name: str
    capability: str
    memory_gib: int
    integrated: bool = False
    """It shares the host's memory, as a Jetson's does."""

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


def cuda_ipc_obstacle() -> str | None:
    """Why processes here cannot share GPU memory, as an ensemble's steps do; None if they can."""
    if gpus() and "microsoft" in platform.release().lower():
        return "CUDA IPC does not work on WSL2, which Docker Desktop also runs on"
    if any(gpu.integrated for gpu in gpus()):
        return "an integrated GPU, such as a Jetson's, has no CUDA IPC"
    return None


def old_driver(driver: Driver) -> str | None:
    """Why the driver cannot run the installed CuPy or TensorRT, with the cure; None if it can.

    The wheels' names tell their CUDA, so nothing is loaded. A driver runs every CUDA of its major version.
    """
    names = (re.sub("[_.]", "-", each.name or "").lower() for each in importlib.metadata.distributions())
    wheels = sorted((int(found[1]), found[0]) for found in map(_CUDA_WHEEL.fullmatch, names) if found)
    if not wheels or wheels[-1][0] <= driver.cuda[0]:
        return None
    needed, wheel = wheels[-1]
    cure = "upgrade the driver" + (f" to {_FIRST_DRIVER[needed]} or later" if needed in _FIRST_DRIVER else "")
    if driver.cuda[0] in _FIRST_DRIVER:
        cure += ", or install the [cuda{0}] extra and tensorrt-cu{0} in its place".format(*driver.cuda)
    return "the NVIDIA driver runs CUDA up to {}.{}, and {} needs CUDA {}: {}".format(
        *driver.cuda, wheel, needed, cure
    )


def serving_gpus(spec: Spec) -> list[Gpu]:
    present = gpus()
    if max(spec.serving.gpus) >= len(present):
        raise BoxcarError(
            f"{spec.name} is for GPU {max(spec.serving.gpus)}, but this machine has {len(present)}, counted "
            "from 0: change serving.gpus in its boxcar.yaml and build again"
        )
    return [present[index] for index in spec.serving.gpus]


def _describe(cuda: ctypes.CDLL, ordinal: int) -> Gpu:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory := ctypes.c_size_t()), device)

    def attribute(which: int) -> int:
        cuda.cuDeviceGetAttribute(ctypes.byref(value := ctypes.c_int()), which, device)
        return value.value

    capability = f"{attribute(_CAPABILITY_MAJOR)}.{attribute(_CAPABILITY_MINOR)}"
    return Gpu(name.value.decode(), capability, round(memory.value / 2**30), bool(attribute(_INTEGRATED)))
