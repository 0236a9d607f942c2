import importlib.metadata
import platform
from types import SimpleNamespace

import pytest

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_build.engines import hardware
from boxcar_server import tensorrt_api

L4, ORIN = hardware.Gpu("L4", "8.9", 24), hardware.Gpu("Orin", "8.7", 32, integrated=True)


def install(monkeypatch, *wheels):
    listed = importlib.metadata.distributions
    ours = [SimpleNamespace(name=wheel) for wheel in wheels]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda **keys: listed(**keys) if keys else ours)


@pytest.mark.parametrize(
    ("cuda", "wheels", "blamed"),
    [
        ((12, 4), ["cupy-cuda13x", "tensorrt_cu12_libs"], "cupy-cuda13x"),
        ((12, 4), ["cupy_cuda12x", "tensorrt_cu13_libs"], "tensorrt-cu13-libs"),
        ((12, 0), ["cupy-cuda12x", "nvidia-cuda-runtime-cu13"], None),
        ((13, 0), ["cupy-cuda12x", "tensorrt_rtx_cu13_libs"], None),
    ],
)
def test_a_driver_is_too_old_only_for_a_later_major_version(monkeypatch, cuda, wheels, blamed):
    install(monkeypatch, *wheels)
    said = hardware.old_driver(hardware.Driver(cuda, (L4,)))
    assert f"{blamed} needs CUDA 13: upgrade the driver to 580" in said if blamed else said is None


def test_an_old_driver_is_named_before_the_download(toy_model, tmp_path, monkeypatch, caplog):
    install(monkeypatch, "cupy-cuda13x")
    monkeypatch.setattr(hardware, "find_driver", lambda: hardware.Driver((12, 4), (L4,)))
    said_by_then = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: said_by_then.append(caplog.text) or toy_model
    )
    with pytest.raises(BoxcarError, match=r"CUDA up to 12\.4.*\[cuda12\]"):
        build("hf://owner/repo/toy.onnx", tmp_path, device="gpu")
    assert not said_by_then
    assert build("hf://owner/repo/toy.onnx", tmp_path).device == "cpu"
    assert "CUDA up to 12.4" in said_by_then[0]


@pytest.mark.parametrize(
    ("kernel", "gpus", "cause"),
    [
        ("5.15.167.4-microsoft-standard-WSL2", (L4,), "WSL2"),
        ("5.15.148-tegra", (ORIN,), "Jetson"),
        ("5.15.167.4-microsoft-standard-WSL2", (), None),
        ("6.8.0-1021-azure", (L4,), None),
    ],
)
def test_machines_without_cuda_ipc_are_known(monkeypatch, kernel, gpus, cause):
    monkeypatch.setattr(platform, "release", lambda: kernel)
    monkeypatch.setattr(hardware, "gpus", lambda: gpus)
    assert cause in hardware.cuda_ipc_obstacle() if cause else hardware.cuda_ipc_obstacle() is None


def test_tensorrts_plugins_are_registered_with_its_logger(monkeypatch):
    calls = []
    logger = type("Logger", (str,), {"ERROR": "errors"})
    trt = SimpleNamespace(Logger=logger, init_libnvinfer_plugins=lambda *given: calls.append(given))
    monkeypatch.setattr(tensorrt_api, "installed_module", lambda: "tensorrt")
    monkeypatch.setattr(tensorrt_api, "tensorrt", lambda: trt)
    assert calls == [(tensorrt_api.logger.__wrapped__(), "")]
