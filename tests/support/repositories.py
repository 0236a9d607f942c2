"""Model repositories to test on, and ways to look at them."""

import contextlib

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar_build import build

ECHO_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
instance_group { kind: KIND_CPU }
"""
ECHO_MODEL = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        inputs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x)]) for x in inputs]
"""
ECHO_REQUEST = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [7]}]}'
GATE = """
import os, time

class TritonPythonModel(TritonPythonModel):
    def execute(self, requests):
        while os.path.exists({flag!r}):
            time.sleep(0.01)
        return super().execute(requests)
"""


def contents(repository):
    """Every file's bytes, and None for every folder, by relative path."""
    return {
        path.relative_to(repository).as_posix(): path.read_bytes() if path.is_file() else None
        for path in repository.rglob("*")
        if not {".boxcar.lock", "__pycache__"} & set(path.parts)
    }


def config_of(repository, model):
    return text_format.Parse((repository / model / "config.pbtxt").read_text(), ModelConfig())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def echo_repository(folder, *, config=ECHO_CONFIG, model=ECHO_MODEL):
    """A repository that Boxcar did not build."""
    (folder / "echo" / "1").mkdir(parents=True)
    (folder / "echo" / "config.pbtxt").write_text(config)
    (folder / "echo" / "1" / "model.py").write_text(model)
    return folder


def gated_repository(model, folder, **spec_keys):
    """A detector whose real steps `held` can hold up."""
    build(model, folder, **{"device": "cpu", **spec_keys})
    for file in folder.glob("*/1/model.py"):
        file.write_text(file.read_text() + GATE.format(flag=str(folder / f".{file.parents[1].name}")))
    return folder


@contextlib.contextmanager
def held(repository, model):
    """Stands in for a step that cannot keep up, with no dependence on timing."""
    assert (repository / model).is_dir()
    (flag := repository / f".{model}").touch()
    try:
        yield
    finally:
        flag.unlink()
