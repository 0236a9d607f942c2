"""Giving a graph one input: FP32 frames, channels first, of one height and width."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.graph import add_node, rename
from boxcar_build.importers.onnx.metadata import literal
from boxcar_build.importers.onnx.tidying import sort_nodes
from boxcar_server.spec.input import Input

PIXELS = "pixels"
# Ones make the first two give boxes in 0..1, and tell the third that no pixel is padding.
FILLED_WITH_ONES = {"orig_target_sizes": (2,), "orig_sizes": (2,), "pixel_mask": (64, 64)}


@dataclass(frozen=True)
class ImageInput:
    batch: int | None
    """What the file was exported for; None where it says that any will do."""
    keys: dict[str, Any]
    """Of the spec's `input`: the size, and whatever else the tensor shows."""


def fix_input(
    model: onnx.ModelProto, asked: Input, metadata: Mapping[str, str], notes: list[Note]
) -> ImageInput:
    """Inputs that are not understood stay, since cutting off the NMS may yet remove them."""
    image = _image_input(model)
    rename(model, {image.name: PIXELS})
    dims, is_bytes = _dims(image), image.type.tensor_type.elem_type == TensorProto.UINT8
    if dims[1] != 3 and dims[3] == 3:
        dims = [dims[0], 3, dims[1], dims[2]]
        _transpose_input(model)
        notes.append(Note("changed", "the input from channels last to channels first"))
    keys: dict[str, Any] = _size(dims[2], dims[3], asked, metadata, notes)
    if is_bytes:  # the graph casts and normalises for itself
        keys |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
    shape: list[str | int] = ["batch", 3, keys["height"], keys["width"]]
    image.CopyFrom(helper.make_tensor_value_info(PIXELS, TensorProto.FLOAT, shape))
    for value in [value for value in model.graph.input if value.name in FILLED_WITH_ONES]:
        notes.append(Note("changed", f"the input {value.name} to a constant"))
        _fill_with_ones(model, value)
    sort_nodes(model)
    return ImageInput(dims[0] or _unrolled_batch(model, metadata), keys)


def check_single_input(model: onnx.ModelProto) -> None:
    if others := [value.name for value in model.graph.input if value.name != PIXELS]:
        raise InvalidInputError(
            f"It also takes {', '.join(others)}. Export it with the picture as its only input."
        )


def _unrolled_batch(model: onnx.ModelProto, metadata: Mapping[str, str]) -> int | None:
    """Ultralytics pads a dynamic batch to the size it was exported at, and gives each frame its own NMS."""
    count = sum(node.op_type == "NonMaxSuppression" for node in model.graph.node)
    return count if count > 1 and count == literal(metadata, "batch") else None


def _dims(value: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def _image_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    inputs: list[onnx.ValueInfoProto] = list(model.graph.input)
    images = [
        value for value in inputs if len(dims := _dims(value)) == 4 and (dims[1] in (3, None) or dims[3] == 3)
    ]
    if len(images) != 1:
        seen = ", ".join(f"{value.name} {[dim or '?' for dim in _dims(value)]}" for value in inputs)
        raise InvalidInputError(
            f"A detector takes one colour picture, [B,3,H,W]. This takes {seen or 'nothing'}."
        )
    return images[0]


def _size(
    height: int | None, width: int | None, asked: Input, metadata: Mapping[str, str], notes: list[Note]
) -> dict[str, int]:
    given = asked.model_dump(include={"height", "width"}, exclude_unset=True)
    fixed = {key: value for key, value in (("height", height), ("width", width)) if value}
    for key, value in fixed.items():
        if given.get(key, value) != value:
            raise InvalidInputError(
                f"It was exported with a fixed {key} of {value}, not {given[key]}. Leave out the size, or "
                "export it again at that size or with dynamic axes."
            )
    match literal(metadata, "imgsz"):
        case [int(trained_height), int(trained_width)]:
            size = {"height": trained_height, "width": trained_width} | given | fixed
        case _:
            size = {"height": asked.height, "width": asked.width} | fixed
            if len(given | fixed) < 2:
                shown = f"{size['height']}x{size['width']}"
                notes.append(Note("assumed", f"a size of {shown}, which the file leaves open (--size)"))
    return size


def _transpose_input(model: onnx.ModelProto) -> None:
    channels_last = add_node(model, "Transpose", PIXELS, perm=[0, 2, 3, 1])
    for node in model.graph.node[:-1]:
        node.input[:] = [channels_last if name == PIXELS else name for name in node.input]


def _fill_with_ones(model: onnx.ModelProto, value: onnx.ValueInfoProto) -> None:
    one = np.ones(1, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    declared, usual = _dims(value)[1:], FILLED_WITH_ONES[value.name]
    rest = np.array(declared if declared and all(declared) else usual, np.int64)
    batch = add_node(model, "Gather", add_node(model, "Shape", PIXELS), np.array([0], np.int64))
    shape = add_node(model, "Concat", batch, rest, axis=0)
    fill = helper.make_node("ConstantOfShape", [shape], [value.name], value=numpy_helper.from_array(one))
    model.graph.node.append(fill)
    model.graph.input.remove(value)
