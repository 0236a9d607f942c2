import compileall
import contextlib
import gc
import importlib.util
import json
import os
import signal

import pytest

from boxcar_build import build, serve
from support import ROOT, lacking
from support.killed_commands import forking_runner
from support.toy import write_toy_model

SHARED_DATA = ROOT.parent / "shared" / "data"


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def pytest_configure(config):
    """A run started in the background ignores Ctrl-C, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "PYTEST_XDIST_WORKER" not in os.environ:
        config.option.loadscopereorder = False  # xdist would leave the slow files of one test until last.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin in every process.
        # Tests start hundreds of processes, which may be unable to save the bytecode that they compile.
        for folder in ("client", "server", "build", "cli"):
            compileall.compile_dir(ROOT / folder, quiet=1)


def pytest_collection_finish():
    """All that has been imported lasts for the whole run, so the collector need not visit it."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU and CuPy")
    if item.get_closest_marker("oracle") and not importlib.util.find_spec("torchvision"):
        lacking("ORACLES", "needs PyTorch: uv run --group oracles pytest -m oracle")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for the whole run, so that its workers share their imports and engines."""
    folder = tmp_path_factory.getbasetemp()
    run_folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ.setdefault("BOXCAR_CACHE", str(run_folder / "cache"))


@pytest.fixture(scope="session")
def data():
    """The folder of real models, photos and videos."""
    if not SHARED_DATA.is_dir():
        lacking("DATA", "needs ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def hub():
    """For tests of the default model, whose weights are downloaded once."""
    from huggingface_hub import hf_hub_download

    from boxcar_build.importers.detr import DEFAULT_MODEL

    try:
        hf_hub_download(DEFAULT_MODEL, "model.safetensors")
    except Exception as error:  # each version of the hub's client has its own kinds
        lacking("HUB", f"needs {DEFAULT_MODEL} from the Hugging Face hub: {type(error).__name__}")


@pytest.fixture(scope="session")
def run_in(private_cache):
    """`run_in(folder, *arguments)` runs `boxcar` without the cost of its imports."""
    with forking_runner() as run:
        yield run


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return write_toy_model(tmp_path_factory.mktemp("toy") / "toy-seg.onnx")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """`served(model, **spec_keys)` builds and serves on real Triton, once for the whole run."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def serve_once(model, **spec_keys):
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
