"""What a detector publishes about itself: its facts and its outputs."""

from dataclasses import dataclass, replace

from boxcar.contract import wire
from boxcar.contract.outputs import row_shapes
from boxcar.contract.parameters import write_defaults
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
    rows = row_shapes(model_info(spec))
    tensors = [Tensor(wire.COUNT, "int32", (1,))]
    tensors += [Tensor(output.name, output.dtype, (-1, *shape)) for output, shape in rows.items()]
    if spec.outputs:
        tensors.append(Tensor(FLOAT_CLASSES, "float32", (-1,)))
    return tuple(tensors)


def model_info(spec: Spec) -> wire.ModelInfo:
    """What the public models publish in their configs."""
    if spec.rcnn:
        has_masks, keypoints, rotated = MASK_HEAD in spec.networks, 0, False
    else:
        head = blank_head(spec)
        has_masks = head.prototypes is not None
        keypoints, rotated = head.point_count, head.angles is not None
    info = wire.ModelInfo(
        labels=spec.labels,
        canvas=spec.input.canvas,
        defaults={"max_detections": spec.limits.max_detections},
        max_batch=spec.limits.max_batch,
        max_pixels=spec.limits.max_pixels,
        max_bytes=spec.limits.max_bytes,
        mask_size=spec.mask_size if has_masks else 0,
        mask_paste="torchvision" if spec.rcnn else "box",
        keypoints=keypoints,
        rotated=rotated,
    )
    return replace(info, defaults={**write_defaults(spec.defaults.model_dump(), info), **info.defaults})
