"""The names and published facts that client and server share. See also outputs.py and parameters.py."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from boxcar.contract.geometry import Canvas

DEFAULT_NAME = "detector"
ENCODED_SUFFIX = "_encoded"

IMAGES = "images"
ENCODED = "encoded"
INPUT = "input"

COUNT = "num_detections"
BOXES = "detection_boxes"
SCORES = "detection_scores"
CLASSES = "detection_classes"
MASKS = "detection_masks"
KEYPOINTS = "detection_keypoints"
ROTATED_BOXES = "detection_rotated_boxes"

INFO_PARAMETER = "boxcar"
"""The key, in a public model's config parameters, that holds `ModelInfo` as JSON."""

MaskPaste = Literal["box", "torchvision"]
Value = bool | int | float | str
"""What a request parameter can be."""


@dataclass(frozen=True)
class ModelInfo:
    """What a served detector says about itself."""

    labels: tuple[str, ...]
    canvas: Canvas
    """The network's `height` and `width`, and the `resize` rule that fits a frame into them."""
    defaults: Mapping[str, Any]
    """By request parameter. `max_detections` is also the most that a request may ask for."""
    max_batch: int
    """The most frames in one request."""
    max_pixels: int
    """The most that one frame may have."""
    max_bytes: int
    """The most that one encoded file may have."""
    mask_size: int = 0
    """The side of a mask; 0 for a model without masks."""
    mask_paste: MaskPaste = "box"
    """box: the mask's cells tile the box exactly. torchvision: as its `paste_masks_in_image`."""
    keypoints: int = 0
    """How many each box has."""
    rotated: bool = False
    """Whether its boxes have an angle."""


def info_to_json(info: ModelInfo) -> str:
    return json.dumps(asdict(info))


def info_from_json(text: str) -> ModelInfo:
    """Keys that a newer server adds are passed over."""
    values = _known(ModelInfo, json.loads(text))
    values.update(labels=tuple(values["labels"]), canvas=Canvas(**_known(Canvas, values["canvas"])))
    return ModelInfo(**values)


def _known(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}
