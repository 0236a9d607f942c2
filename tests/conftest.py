import contextlib
import importlib.util
import json
import os
from pathlib import Path

import pytest

from support.toy import write_toy_model

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU and CuPy")
    if item.get_closest_marker("oracle") and not importlib.util.find_spec("torchvision"):
        pytest.skip("needs the oracles dependency group")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ.setdefault("BOXCAR_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data():
    """The folder of real models, photos and videos."""
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("BOXCAR_REQUIRE_DATA") else pytest.skip)("needs ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return write_toy_model(tmp_path_factory.mktemp("toy") / "toy-seg.onnx")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """`served(model, **spec_keys)` builds and serves on real Triton, once for the whole run."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def serve_once(model, **spec_keys):
            from boxcar_build import build, serve

            key = json.dumps([str(model), spec_keys], sort_keys=True)
            if key not in servers:
                repository = tmp_path_factory.mktemp("served") / "repository"
                build(model, repository, **spec_keys)
                servers[key] = stack.enter_context(serve(repository))
            return servers[key]

        yield serve_once


@pytest.fixture(scope="session")
def toy_server(served, toy_model):
    return served(toy_model)
