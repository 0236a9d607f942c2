"""The driver, the libraries and the shared memory that a server needs."""

import importlib.util
import shutil
from collections.abc import Iterator
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build.engines import hardware
from boxcar_build.engines.backends import plan_mismatch
from boxcar_build.tritonserver import find_triton
from boxcar_cli.tools.doctor.findings import Finding, mebibytes
from boxcar_cli.tools.doctor.models import Model
from boxcar_server import tensorrt_api
from boxcar_server.arrays import cupy

SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_BYTES = 512 << 20
"""Requests cross to each Python step through it, and eight raw 4K frames take 190 MiB."""


def check_machine() -> list[Finding]:
    driver = hardware.find_driver()
    return [*_driver(driver), *_cupy(driver), _tensorrt(), _triton(), _shared_memory()]


def check_backend(model: Model) -> Iterator[Finding]:
    try:
        triton = find_triton()
    except BoxcarError:
        return  # `check_machine` says so
    if model.backend and model.backend not in triton.backends:
        yield Finding(
            "warning",
            model.name,
            f"it needs the {model.backend} backend, and {triton} has {', '.join(sorted(triton.backends))}",
            "serve it from NVIDIA's Triton image",
        )


def _driver(driver: hardware.Driver | None) -> Iterator[Finding]:
    if driver is None:
        cure = "for a GPU, install NVIDIA's driver; in Docker, pass --gpus all"
        yield Finding("note", "driver", "none, so detectors run on the CPU", cure)
    elif not driver.gpus:
        yield Finding("warning", "driver", "it shows no GPU", "see nvidia-smi and CUDA_VISIBLE_DEVICES")
    else:
        yield Finding("ok", "driver", "runs CUDA up to {}.{}".format(*driver.cuda))
        yield from (Finding("ok", f"GPU {index}", str(gpu)) for index, gpu in enumerate(driver.gpus))
        if obstacle := hardware.cuda_ipc_obstacle():
            yield Finding("note", "CUDA IPC", obstacle, "serve the fused topology, which needs none")


def _cupy(driver: hardware.Driver | None) -> Iterator[Finding]:
    extra = f"[cuda{driver.cuda[0]}]" if driver else "[cuda12] or [cuda13]"
    install = f"install boxcar-triton with its {extra} extra"
    if not importlib.util.find_spec("cupy"):
        yield _missing("CuPy", install)
    elif driver is None or not driver.gpus:
        yield Finding("note", "CuPy", "installed, but with no GPU to try it or CUDA on")
    elif too_old := hardware.old_driver(driver):
        yield Finding("error", "CUDA", *too_old.split(": ", 1))
    else:
        try:
            yield from _run_cupy(driver, install)
        except Exception as error:  # whichever library failed to load chose the type
            yield Finding("error", "CuPy", f"it cannot run a kernel: {error}", install)


def _run_cupy(driver: hardware.Driver, install: str) -> Iterator[Finding]:
    major, minor = divmod(cupy().cuda.runtime.runtimeGetVersion() // 10, 100)
    if major > driver.cuda[0]:
        text = "CuPy is built for {}.{}, and the driver runs up to {}.{}".format(major, minor, *driver.cuda)
        yield Finding("error", "CUDA", text, f"upgrade the driver, or {install}")
        return
    yield Finding("ok", "CUDA", f"{major}.{minor}")
    cupy().arange(4).sum().get()
    yield Finding("ok", "CuPy", f"{cupy().__version__}, and it runs a kernel")


def _tensorrt() -> Finding:
    if not tensorrt_api.installed_module():
        return _missing("TensorRT", tensorrt_api.INSTALL_HINT)
    try:
        version = tensorrt_api.tensorrt().__version__
    except (ImportError, OSError) as error:
        return Finding("error", "TensorRT", f"it does not load: {error}", tensorrt_api.INSTALL_HINT)
    if tensorrt_api.is_rtx():
        return Finding("ok", "TensorRT", f"TensorRT-RTX {version}")
    if tuple(map(int, version.split(".")[:2])) < (10, 1):
        return Finding("error", "TensorRT", f"it is {version}, and 10.1 is needed", tensorrt_api.INSTALL_HINT)
    if mismatch := plan_mismatch():
        return Finding("warning", "TensorRT", mismatch, "install the bindings of the image's own version")
    return Finding("ok", "TensorRT", version)


def _missing(library: str, cure: str) -> Finding:
    if hardware.gpus():
        return Finding("warning", library, "not installed, so the GPU cannot be used", cure)
    return Finding("note", library, "not installed, and needed only for a GPU")


def _triton() -> Finding:
    try:
        triton = find_triton()
        triton.check_numpy()
        triton.environment()
        _ = triton.flags  # runs the binary
    except BoxcarError as error:
        return Finding("error", "Triton", str(error))
    version = "{}.{}".format(*triton.version)
    return Finding("ok", "Triton", f"{version}, with the backends {', '.join(sorted(triton.backends))}")


def _shared_memory() -> Finding:
    free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    if free >= MIN_SHARED_BYTES:
        return Finding("ok", str(SHARED_MEMORY), f"{mebibytes(free)} free")
    return Finding(
        "warning",
        str(SHARED_MEMORY),
        f"{mebibytes(free)} free, and large batches need {mebibytes(MIN_SHARED_BYTES)} or more",
        "in Docker, pass --shm-size 2g; on Kubernetes, mount an emptyDir with medium: Memory",
    )
