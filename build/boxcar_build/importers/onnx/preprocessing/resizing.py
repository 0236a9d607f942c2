"""A graph that resizes the picture itself. Its boxes are usually in the inner size."""

import math
from typing import Any

import numpy as np
import onnx

from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.inputs import ImageInput, declare_input
from boxcar_build.importers.onnx.preprocessing.preamble import Preamble
from boxcar_build.importers.onnx.running import noise_frames, run
from boxcar_server.families import read_head
from boxcar_server.spec import Spec


def take_over_resize(
    model: onnx.ModelProto, image: ImageInput, preamble: Preamble, notes: list[Note]
) -> dict[str, Any]:
    """Put Boxcar's resize in the place of the graph's, and return the keys of `input` that do its work."""
    if preamble.size is None:
        return {}
    for node in model.graph.node:
        if node.output[0] in preamble.geometry:
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    outer = image.keys["height"], image.keys["width"]
    height, width = outer if preamble.scales and not image.fixed else preamble.size
    declare_input(model, height, width)
    notes.append(Note("changed", f"the graph's own resize to Boxcar's, at {height}x{width}"))
    keys: dict[str, Any] = {"height": height, "width": width}
    keeps_shape = math.isclose(height / width, outer[0] / outer[1], rel_tol=0.01)
    if preamble.pads:
        keys["resize"] = "letterbox"
    elif not (keeps_shape and (image.fixed or preamble.scales)):
        keys["resize"] = "stretch"
    return keys


def answers_in_outer_size(model: onnx.ModelProto, spec: Spec, image: ImageInput) -> bool:
    """Whether the graph scales its boxes back. On noise their centres spread over the size they are in."""
    if (image.keys["height"], image.keys["width"]) == (spec.input.height, spec.input.width):
        return False
    head = read_head(run(model, noise_frames(1, spec.input)), spec)
    if spec.head.normalized or spec.head.box_format is None or head.anchors_cxcywh is not None:
        return False
    boxes = head.boxes.reshape(-1, 4)
    centres = boxes[:, :2] if head.box_format == "cxcywh" else (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = np.percentile(centres, 99, axis=0)[:: 1 if head.box_format == "yxyx" else -1].clip(1)
    inner, outer = (
        np.abs(np.log(reach / (0.97 * np.array(size)))).sum()
        for size in ((spec.input.height, spec.input.width), (image.keys["height"], image.keys["width"]))
    )
    return bool(outer < inner)
