"""The spec: everything about one detector, as `boxcar.yaml` holds it.

Every key has a default, so one class describes both the few keys that a user types and the full
spec that a build writes. `model_fields_set` tells which keys were given.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from boxcar._geometry import Canvas, Resize
from boxcar._images import MAX_PIXELS, PIXEL_CEILING
from boxcar._wire import DEFAULT_NAME

BACKBONE, BOX_HEAD, MASK_HEAD = "backbone", "box_head", "mask_head"
MOST_DETECTIONS = 32768
PREPROCESSING = ("resize", "channels", "mean", "std")
"""The keys of `input` that a family assumes."""

Fraction = Annotated[float, Field(ge=0, le=1)]
Shape = tuple[PositiveInt, ...]
Precision = Literal["fp32", "fp16", "int8", "fp8"]
EIGHT_BIT = ("int8", "fp8")
Topology = Literal["ensemble", "fused"]
Device = Literal["auto", "cpu", "gpu"]
Backend = Literal["auto", "tensorrt_plan", "python", "onnxruntime"]
Output = Literal["batched-nms", "efficient-nms", "deepstream"]
BoxFormat = Literal["xyxy", "yxyx", "cxcywh"]
Activation = Literal["none", "sigmoid", "softmax"]

_ONCE_EACH = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(Section):
    """The network sees (pixel - mean) / std, with pixels in 0..255 and all three in its channel order."""

    height: Annotated[int, Field(ge=1, le=8192)] = 640
    width: Annotated[int, Field(ge=1, le=8192)] = 640
    resize: Resize = "letterbox"
    min_size: PositiveInt = 800
    max_size: PositiveInt = 1333
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (255, 255, 255)
    fill: tuple[float, float, float] = (114, 114, 114)

    @property
    def canvas(self) -> Canvas:
        return Canvas(self.height, self.width, self.resize, self.min_size, self.max_size)


class PriorMap(Section):
    """The priors of one of an SSD's feature maps: row by row, and in each cell one of each size."""

    rows: Annotated[int, Field(ge=1, le=8192)]
    columns: Annotated[int, Field(ge=1, le=8192)]
    sizes: Annotated[tuple[PositiveFloat | tuple[PositiveFloat, PositiveFloat], ...], Field(min_length=1)]
    """In canvas pixels: the side of a square, or width and height."""
    stride: PositiveFloat | None = None
    """Pixels between cells. When absent, the cells divide the canvas evenly."""


class HeadOptions(Section):
    """What a family needs to know, and the shapes of a file cannot tell it."""

    box_format: BoxFormat | None = None
    normalized: bool | None = None
    """Boxes are in 0..1 of the canvas, not in its pixels."""
    activation: Activation | None = None
    background: Annotated[int, Field(ge=-1)] | None = None
    """The score column that is no object; -1 for none."""
    suppress: bool | None = None
    """False for a model that was trained to need no NMS."""
    keypoints: PositiveInt | None = None
    strides: tuple[PositiveInt, ...] | None = None
    """Of the grids of a YOLOX head. Empty where the file decodes its own boxes."""
    priors: tuple[PriorMap, ...] | None = None
    clip_priors: bool | None = None
    variances: tuple[PositiveFloat, PositiveFloat] | None = None
    """Of an SSD's centre offsets, and of its size offsets."""


class PyramidLevel(Section):
    height: PositiveInt
    width: PositiveInt
    stride_yx: tuple[PositiveInt, PositiveInt]
    anchors_xyxy: tuple[tuple[float, float, float, float], ...]
    """Those of the first cell."""


class Rcnn(Section):
    """The settings of a two-stage detector, read from its module when it is exported."""

    levels: tuple[PyramidLevel, ...]
    candidates_per_level: PositiveInt
    proposals: PositiveInt
    proposal_score_threshold: Fraction
    proposal_iou_threshold: Fraction
    box_weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    feature_scales: tuple[PositiveFloat, ...]
    """For each map that RoIAlign reads, finest first."""
    sampling_ratio: int
    canonical_size: PositiveFloat = 224
    canonical_level: int = 4


class Defaults(Section):
    """For requests that do not set these parameters."""

    score_threshold: Fraction = 0.25
    iou_threshold: Fraction = 0.45
    class_agnostic: bool = False
    multi_label: bool = False


class Limits(Section):
    max_batch: Annotated[int, Field(ge=1, le=256)] = 8
    """Frames in one request, and in one run of the engine."""
    max_detections: Annotated[int, Field(ge=1, le=MOST_DETECTIONS)] = 300
    max_candidates: PositiveInt = 32768
    """The best scores of a frame that enter NMS."""
    max_pixels: Annotated[int, Field(ge=1, le=PIXEL_CEILING)] = MAX_PIXELS
    max_bytes: PositiveInt = 128 << 20


class Serving(Section):
    gpus: Annotated[tuple[Annotated[int, Field(ge=0, le=1023)], ...], Field(min_length=1), _ONCE_EACH] = (0,)
    instances: Annotated[int, Field(ge=1, le=256)] | None = None
    """Of each step, on each GPU. A build on a GPU chooses it; otherwise it is 2."""
    queue_delay_us: Annotated[int, Field(ge=0, le=60_000_000)] = 0
    max_queue: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    """Requests that may wait for each step."""
    queue_timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 30


class Network(Section):
    """The tensors of one fixed-shape ONNX graph, without their batch axis. All are floating-point."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    batches: bool = True
    """False for a graph that takes one frame at a time."""


class Spec(Section):
    format_version: Literal[1] = 1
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
    topology: Topology = "ensemble"
    device: Device = "auto"
    backend: Backend = "auto"
    """What runs the networks: Triton's TensorRT backend, TensorRT in a Python model, or onnxruntime."""
    outputs: Annotated[tuple[Output, ...], _ONCE_EACH] = ()
    normalized_outputs: bool = False
    """The plugin drop-ins answer in 0..1 of the canvas, as the plugin that was cut out did."""
    serving: Serving = Serving()
    networks: dict[str, Network] = {}
    """Recorded by the build."""

    @property
    def tensor_dtype(self) -> Literal["float16", "float32"]:
        """Of the networks' inputs and outputs as served. The stored ONNX graphs are always FP32."""
        return "float32" if self.backend == "onnxruntime" or self.precision == "fp32" else "float16"

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibrate) and self.precision in EIGHT_BIT
