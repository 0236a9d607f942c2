"""Choosing the device, and what runs the networks on it."""

import importlib.util
import logging
import os
import re

from boxcar import BoxcarError, InvalidInputError
from boxcar_build.engines import hardware
from boxcar_build.tritonserver import find_triton
from boxcar_server import tensorrt_api
from boxcar_server.spec import Backend, Spec

log = logging.getLogger(__name__)


def gpu_obstacle() -> str | None:
    """Why this machine cannot serve on a GPU, with the cure; None if it can."""
    driver = hardware.find_driver()
    if driver is None:
        return "no NVIDIA driver is installed (in Docker, pass --gpus all)"
    if not driver.gpus:
        return "the NVIDIA driver shows no GPU (see nvidia-smi and CUDA_VISIBLE_DEVICES)"
    if too_old := hardware.old_driver(driver):
        return too_old
    if not importlib.util.find_spec("cupy"):
        return f"CuPy is not installed: install boxcar-triton with its [cuda{driver.cuda[0]}] extra"
    if not tensorrt_api.installed_module():
        return f"TensorRT is not installed: {tensorrt_api.INSTALL_HINT}"
    return None


def plan_mismatch() -> str | None:
    """Why Triton's TensorRT backend could not load a plan from Python's TensorRT; None if it could."""
    if tensorrt_api.is_rtx():
        return "Triton's TensorRT backend cannot load TensorRT-RTX plans"
    if tritons := os.environ.get("TRT_VERSION"):  # NVIDIA's image sets it
        pythons = tensorrt_api.tensorrt().__version__
        if re.findall(r"\d+", tritons)[:3] != pythons.split(".")[:3]:
            return f"Triton's TensorRT backend has TensorRT {tritons}, and Python has {pythons}"
    return None


def check_device(spec: Spec) -> None:
    """Refuse a device that cannot be had. A GPU backend that is named needs none: its engine can wait."""
    needed = "cpu" if spec.backend == "onnxruntime" else "gpu"
    if spec.backend != "auto" and spec.device not in ("auto", needed):
        raise InvalidInputError(
            f"the {spec.backend} backend runs on the {needed.upper()}, but the device is {spec.device}: "
            "give only one of --backend and --device"
        )
    driver = hardware.find_driver()
    if spec.device == "auto" and driver and driver.gpus and (too_old := hardware.old_driver(driver)):
        log.warning("the GPU cannot be used, because %s", too_old)  # before the model is downloaded
    if spec.backend == "auto" and spec.device == "gpu" and (obstacle := gpu_obstacle()):
        raise BoxcarError(
            f"cannot build for the GPU: {obstacle}. "
            "To write configs for another machine, give --backend tensorrt_plan or --backend python."
        )


def choose_backend(spec: Spec) -> Spec:
    """The spec with `device` and `backend` settled."""
    backend, reason = _backend_and_reason(spec)
    if backend == "onnxruntime":
        precision = "fp32" if spec.precision == "fp16" else spec.precision
        log.info("device: cpu, on onnxruntime in %s, because %s", precision, reason)
        return spec.model_copy(update={"device": "cpu", "backend": backend})
    log.info("device: gpu, in %s on the %s backend, because %s", spec.precision, backend, reason)
    if spec.precision == "fp32" and backend == "python" and hardware.gpus() and tensorrt_api.is_rtx():
        log.info("TensorRT-RTX multiplies fp32 in TF32, so answers differ from the CPU's by about 1e-3")
    return spec.model_copy(update={"device": "gpu", "backend": backend})


def _backend_and_reason(spec: Spec) -> tuple[Backend, str]:
    if spec.device == "cpu" or spec.backend == "onnxruntime":
        return "onnxruntime", "that was asked for"
    if spec.backend == "auto" and (obstacle := gpu_obstacle()):
        return "onnxruntime", obstacle
    if spec.topology == "fused":
        return "python", "the fused topology runs its engines inside one Python model"
    if not all(network.batches for network in spec.networks.values()):
        return "python", "the network takes one frame at a time, which tensorrt_plan cannot batch"
    if spec.backend != "auto":
        return spec.backend, "that was asked for"
    if not _triton_has_tensorrt():
        return "python", "this Triton has no TensorRT backend"
    if mismatch := plan_mismatch():
        return "python", mismatch
    return "tensorrt_plan", "a GPU is present and Triton has its TensorRT backend"


def _triton_has_tensorrt() -> bool:
    try:
        return "tensorrt" in find_triton().backends
    except BoxcarError:
        return False
