"""The tensors of an ONNX file or a TensorRT plan, in the terms of a Triton config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from boxcar import InvalidInputError
from boxcar_build.engines.backends import gpu_obstacle
from boxcar_build.importers.onnx.graph import all_nodes
from boxcar_build.importers.onnx.nms_settings import ONNX_NMS, PLUGINS
from boxcar_server import tensorrt_api

NMS_PLUGINS = (*PLUGINS, "EfficientNMS_ONNX_TRT")
_NMS_OPERATORS = {ONNX_NMS, "NMS_TRT", *NMS_PLUGINS}
_TRITON_TYPES = {"FLOAT": "FP32", "FLOAT16": "FP16", "HALF": "FP16", "DOUBLE": "FP64", "BFLOAT16": "BF16"}
_PLAN_MAGIC, _OLD_PLAN_MAGIC, _PLAN_VERSION = (b"ftrt", b"vtrt"), b"ptrt", slice(24, 28)


class Port(NamedTuple):
    dtype: str
    """As a config spells it, such as TYPE_FP32."""
    shape: tuple[int, ...]
    """With the batch axis, if it has one; -1 where the size varies."""

    @property
    def axes(self) -> str:
        """Such as [B,1]."""
        sizes = ["B" if axis == 0 and size < 0 else str(size) for axis, size in enumerate(self.shape)]
        return f"[{','.join(sizes)}]"

    def fits(self, other: "Port") -> bool:
        pairs = zip(self.shape, other.shape, strict=False)
        return len(self.shape) == len(other.shape) and all(a == b or min(a, b) < 0 for a, b in pairs)


@dataclass(frozen=True)
class NetworkFile:
    path: Path
    inputs: dict[str, Port] = field(default_factory=dict)
    """Empty, as are the outputs, for a plan that cannot be loaded here."""
    outputs: dict[str, Port] = field(default_factory=dict)
    max_batch: int | None = None
    """What a plan's profiles allow on a varying first axis."""
    nms: tuple[str, ...] = ()
    tensorrt: str | None = None
    """The version that built a plan."""


def read_onnx(path: Path) -> NetworkFile:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidInputError(f"{path.name} is not an ONNX file, or is cut short") from error
    graph = model.graph
    if not graph.output:
        raise InvalidInputError(f"{path.name} holds no graph")
    constants = {tensor.name for tensor in graph.initializer}
    return NetworkFile(
        path,
        inputs={value.name: _onnx_port(value) for value in graph.input if value.name not in constants},
        outputs={value.name: _onnx_port(value) for value in graph.output},
        nms=tuple(sorted({node.op_type for node in all_nodes(model)} & _NMS_OPERATORS)),
    )


def _onnx_port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    shape = tuple(size.dim_value if size.dim_value > 0 else -1 for size in tensor.shape.dim)
    return Port(_triton_type(onnx.TensorProto.DataType.Name(tensor.elem_type)), shape)


def read_plan(path: Path) -> NetworkFile:
    plan = path.read_bytes()
    if not plan.startswith((*_PLAN_MAGIC, _OLD_PLAN_MAGIC)):
        raise InvalidInputError(f"{path.name} does not start as a TensorRT plan does")
    version = ".".join(map(str, plan[_PLAN_VERSION])) if plan.startswith(_PLAN_MAGIC) else "8 or older"
    nms = tuple(plugin for plugin in NMS_PLUGINS if plugin.encode() in plan)
    if not is_release(version, installed_tensorrt()):
        return NetworkFile(path, nms=nms, tensorrt=version)
    trt = tensorrt_api.tensorrt()
    runtime = trt.Runtime(tensorrt_api.logger())
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise InvalidInputError(f"TensorRT cannot load {path.name}: it is damaged, or for another GPU")
    return NetworkFile(path, *_engine_ports(engine), nms=nms, tensorrt=version)


def installed_tensorrt() -> str | None:
    """The version that can load plans here. That takes a GPU, and libraries that load."""
    return None if gpu_obstacle() else str(tensorrt_api.tensorrt().__version__)


def is_release(built: str, installed: str | None) -> bool:
    """A plan records four numbers. The Python package may give only three, or add `.post1`."""
    return installed is not None and f"{built}.".startswith(installed.partition(".post")[0] + ".")


def _engine_ports(engine: Any) -> tuple[dict[str, Port], dict[str, Port], int | None]:
    inputs: dict[str, Port] = {}
    outputs: dict[str, Port] = {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        port = Port(_triton_type(engine.get_tensor_dtype(name).name), tuple(engine.get_tensor_shape(name)))
        (inputs if engine.get_tensor_mode(name).name == "INPUT" else outputs)[name] = port
    profiles = range(engine.num_optimization_profiles)
    varying = [name for name, port in inputs.items() if port.shape[:1] == (-1,)]
    limits = [
        max(engine.get_tensor_profile_shape(name, index)[2][0] for index in profiles) for name in varying
    ]
    return inputs, outputs, min(limits, default=None)


def _triton_type(name: str) -> str:
    return "TYPE_" + _TRITON_TYPES.get(name, name)
