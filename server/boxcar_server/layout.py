"""The private steps behind a detector's public models, and the tensors that pass between them.

A Python step's version folder holds `model.py`, `boxcar.yaml`, and for each network that the step
runs, `NETWORK.onnx` and on a GPU `NETWORK.plan`. Its config names its role in `ROLE_PARAMETER`.
"""

from dataclasses import dataclass
from typing import Literal

from boxcar.contract import wire
from boxcar_server.families import blank_head
from boxcar_server.ops.table import row_words
from boxcar_server.spec import BACKBONE, MASK_HEAD, Output, Spec
from boxcar_server.stages.stage import TABLE

Role = Literal["preprocess", "backbone", "postprocess", "fused"]

SPEC_FILE = "boxcar.yaml"
ROLE_PARAMETER = "boxcar_role"
FLOAT_CLASSES = "boxcar_float_classes"


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    """NumPy's name for it, or "bytes"."""
    shape: tuple[int, ...]
    """Without the batch axis; -1 where the size varies."""


@dataclass(frozen=True)
class Step:
    role: Role
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    feeds: tuple[Tensor, ...]
    """What its stages read: its inputs, or the table that it makes for its frames."""

    @property
    def takes_frames(self) -> bool:
        """Its inputs are then optional and ragged, and a request carries exactly one of them."""
        return self.role in ("preprocess", "fused")

    @property
    def runs_networks(self) -> bool:
        return self.role in ("backbone", "fused")

    @property
    def answers(self) -> bool:
        return self.role in ("postprocess", "fused")


def steps_of(spec: Spec) -> tuple[Step, ...]:
    """In the order that a request visits them. Each is served as `NAME_ROLE`."""
    whole = fused_step(spec)
    if spec.topology == "fused":
        return (whole,)
    network = spec.networks[BACKBONE]
    pixels = tuple(Tensor(name, spec.tensor_dtype, shape) for name, shape in network.inputs.items())
    head = tuple(Tensor(name, spec.tensor_dtype, shape) for name, shape in network.outputs.items())
    table = whole.feeds
    return (
        Step("preprocess", whole.inputs, pixels + table, feeds=table),
        Step("backbone", pixels, head, feeds=pixels),
        Step("postprocess", head + table, whole.outputs, feeds=head + table),
    )


def fused_step(spec: Spec) -> Step:
    table = Tensor(TABLE, "int32", (row_words(len(spec.labels)),))
    return Step("fused", _frame_inputs(spec), result_tensors(spec), feeds=(table,))


def drop_in_input(output: Output) -> str:
    """The first step's input for a drop-in. Which input a request fills selects its rules and padding."""
    return "boxcar_" + output.replace("-", "_")


def _frame_inputs(spec: Spec) -> tuple[Tensor, ...]:
    canvas = (3, spec.input.height, spec.input.width)
    return (
        Tensor(wire.IMAGES, "uint8", (-1, -1, 3)),
        Tensor(wire.ENCODED, "bytes", (1,)),
        *(Tensor(drop_in_input(output), "float32", canvas) for output in spec.outputs),
    )


def result_tensors(spec: Spec) -> tuple[Tensor, ...]:
    """The last step's outputs. For a drop-in's request, the varying axis is `limits.max_detections`."""
    info = model_info(spec)
    tensors = [
        Tensor(wire.COUNT, "int32", (1,)),
        Tensor(wire.BOXES, "float32", (-1, 4)),
        Tensor(wire.SCORES, "float32", (-1,)),
        Tensor(wire.CLASSES, "int32", (-1,)),
    ]
    if info.mask_size:
        tensors.append(Tensor(wire.MASKS, "uint8", (-1, info.mask_size, info.mask_size)))
    if info.keypoints:
        tensors.append(Tensor(wire.KEYPOINTS, "float32", (-1, info.keypoints, 3)))
    if spec.outputs:
        tensors.append(Tensor(FLOAT_CLASSES, "float32", (-1,)))
    return tuple(tensors)


def model_info(spec: Spec) -> wire.ModelInfo:
    """What the public models publish in their configs."""
    if spec.rcnn:
        has_masks, keypoints = MASK_HEAD in spec.networks, 0
    else:
        head = blank_head(spec)
        has_masks = head.prototypes is not None
        keypoints = 0 if head.keypoints is None else head.keypoints.shape[-1] // 3
    return wire.ModelInfo(
        labels=spec.labels,
        canvas=spec.input.canvas,
        defaults={**spec.defaults.model_dump(), "max_detections": spec.limits.max_detections},
        max_batch=spec.limits.max_batch,
        max_pixels=spec.limits.max_pixels,
        max_bytes=spec.limits.max_bytes,
        mask_size=spec.mask_size if has_masks else 0,
        mask_paste="torchvision" if spec.rcnn else "box",
        keypoints=keypoints,
    )


def batch_buckets(max_batch: int) -> list[int]:
    """The batch sizes that get a CUDA graph, rising. A batch runs in the first that holds it."""
    return [*(1 << power for power in range((max_batch - 1).bit_length())), max_batch]
