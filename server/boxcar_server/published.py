"""What a detector publishes about itself: its facts and its outputs."""

from dataclasses import dataclass

from boxcar.contract import wire
from boxcar_server.families import blank_head
from boxcar_server.spec import MASK_HEAD, Spec
from boxcar_server.stages.stage import FLOAT_CLASSES


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    """NumPy's name for it, or "bytes"."""
    shape: tuple[int, ...]
    """Without the batch axis; -1 where the size varies."""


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
        keypoints = head.point_count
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
