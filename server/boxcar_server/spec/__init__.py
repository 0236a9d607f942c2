"""The spec: everything about one detector, as `boxcar.yaml` holds it.

Every key has a default, so one class describes both the few keys that a user types and the full
spec that a build writes. `model_fields_set` tells which keys were set, and `record.py` who set them.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from boxcar.contract.wire import DEFAULT_NAME
from boxcar_server.spec.defaults import Defaults
from boxcar_server.spec.head import HeadOptions
from boxcar_server.spec.input import Input
from boxcar_server.spec.rcnn import Rcnn
from boxcar_server.spec.section import ONCE_EACH, Section
from boxcar_server.spec.serving import Limits, Serving

SPEC_FILE = "boxcar.yaml"
FORMAT_VERSION = 2
FROM_THE_MODEL = (
    *("family", "input", "head", "labels", "mask_size", "defaults"),
    *("limits.max_detections", "precision", "normalized_outputs"),
)
"""The keys and sections that a model file can decide."""
STANDING = ("topology", "device", "backend", "serving.instances")
"""The keys that a build chooses for a machine. A rebuild keeps them."""
BACKBONE, BOX_HEAD, MASK_HEAD = "backbone", "box_head", "mask_head"
Shape = tuple[PositiveInt, ...]
Precision = Literal["fp32", "fp16", "int8", "fp8"]
EIGHT_BIT = ("int8", "fp8")
Topology = Literal["ensemble", "fused"]
Device = Literal["auto", "cpu", "gpu"]
Backend = Literal["auto", "tensorrt_plan", "python", "onnxruntime"]
Output = Literal["batched-nms", "efficient-nms", "deepstream"]


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


class Network(Section):
    """The tensors of one fixed-shape ONNX graph, without their batch axis. All are floating-point."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    batches: bool = True
    """False for a graph that takes one frame at a time."""


class Spec(Section):
    format_version: Literal[2] = 2
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")] = DEFAULT_NAME
    source: str = ""
    weights: str | None = None
    family: str | None = None
    input: Input = Input()
    head: HeadOptions = HeadOptions()
    rcnn: Rcnn | None = None
    labels: tuple[str, ...] = ()
    """One for each score column, a background column included: a class id is its column."""
    mask_size: Annotated[int, Field(ge=2, le=512)] = 64
    defaults: Defaults = Defaults()
    limits: Limits = Limits()
    precision: Precision = "fp16"
    calibrate: str | None = None
    """Pictures or videos from which int8 or fp8 gets its scales, if the model has no Q/DQ nodes."""
    sample: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """Pictures or videos like those that the model will see, for the build's trials and proofs."""
    topology: Topology = "fused"
    device: Device = "auto"
    backend: Backend = "auto"
    """What runs the networks: Triton's TensorRT backend, TensorRT in a Python model, or onnxruntime."""
    outputs: Annotated[tuple[Output, ...], ONCE_EACH] = ()
    normalized_outputs: bool = False
    """The plugin drop-ins answer in 0..1 of the canvas, as the plugin that was cut out did."""
    serving: Serving = Serving()
    networks: dict[str, Network] = Field(default_factory=dict)
    """Recorded by the build."""

    @property
    def tensor_dtype(self) -> Literal["float16", "float32"]:
        """Of the networks' inputs and outputs as served. The stored ONNX graphs are always FP32."""
        return "float32" if self.backend == "onnxruntime" or self.precision == "fp32" else "float16"

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibrate) and self.precision in EIGHT_BIT
