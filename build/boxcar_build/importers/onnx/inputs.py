"""Giving a graph one input: FP32 frames, channels first, of one height and width."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.graph import add_node, attributes_of, rename
from boxcar_build.importers.onnx.metadata import literal
from boxcar_build.importers.onnx.tidying import sort_nodes
from boxcar_server.spec.input import Input

PIXELS = "pixels"
# Ones make the first two give boxes in 0..1, and say to the others that nothing is scaled or padded.
FILLED_WITH_ONES = {
    "orig_target_sizes": (2,),
    "orig_sizes": (2,),
    "scale_factor": (2,),
    "pixel_mask": (64, 64),
}
CANVAS_SIZE = "im_shape"
"""PaddleDetection's input for the height and width of the resized picture."""
LUMA = (0.299, 0.587, 0.114)
"""The shares of red, green and blue in grey, as OpenCV and Pillow weigh them."""


@dataclass(frozen=True)
class ImageInput:
    batch: int | None
    """What the file was exported for; None where it says that any will do."""
    keys: dict[str, Any]
    """Of the spec's `input`: the size, and whatever else the tensor shows."""
    fixed: dict[str, int]
    """The sides that the file does not leave open."""


def fix_input(
    model: onnx.ModelProto, asked: Input, metadata: Mapping[str, str], notes: list[Note]
) -> ImageInput:
    """Inputs that are not understood stay, since cutting off the NMS may yet remove them."""
    image = _image_input(model)
    rename(model, {image.name: PIXELS})
    dims, is_bytes = _dims(image), image.type.tensor_type.elem_type == TensorProto.UINT8
    if dims[1] not in (1, 3) and dims[3] in (1, 3):
        dims = [dims[0], dims[3], dims[1], dims[2]]
        _put_before_input(model, "Transpose", perm=[0, 2, 3, 1])
        notes.append(Note("changed", "the input from channels last to channels first"))
    if (dims[1] or _channels_of_first_layer(model)) == 1:
        shares = np.array(LUMA[:: -1 if asked.channels == "bgr" else 1], np.float32)
        _put_before_input(model, "Conv", shares.reshape(1, 3, 1, 1), kernel_shape=[1, 1])
        notes.append(Note("changed", "the input from greyscale to colour, which the graph now turns grey"))
    fixed = {key: value for key, value in (("height", dims[2]), ("width", dims[3])) if value}
    keys: dict[str, Any] = _size(asked, metadata) | fixed
    if is_bytes:  # The graph casts and normalises for itself.
        keys |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
    declare_input(model, keys["height"], keys["width"])
    for value in [value for value in model.graph.input if value.name in (*FILLED_WITH_ONES, CANVAS_SIZE)]:
        notes.append(Note("changed", f"the input {value.name} to a constant"))
        _fill(model, value, (keys["height"], keys["width"]))
    sort_nodes(model)
    return ImageInput(dims[0] or _unrolled_batch(model, metadata), keys, fixed)


def declare_input(model: onnx.ModelProto, height: int, width: int) -> None:
    (image,) = (value for value in model.graph.input if value.name == PIXELS)
    image.CopyFrom(helper.make_tensor_value_info(PIXELS, TensorProto.FLOAT, ["batch", 3, height, width]))


def check_size(asked: Input, fixed: Mapping[str, int], inner: Mapping[str, Any]) -> None:
    """A graph that resizes the picture itself may be named by either of its sizes."""
    for key, value in fixed.items():
        if key in asked.model_fields_set and getattr(asked, key) not in (value, inner.get(key)):
            raise InvalidInputError(
                f"It was exported with a fixed {key} of {value}, not {getattr(asked, key)}. Leave out the "
                "size, or export it again at that size or with dynamic axes."
            )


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
    pictures = [value for value in inputs if len(_dims(value)) == 4]
    colour = [value for value in pictures if _dims(value)[1] in (3, None) or _dims(value)[3] == 3]
    images = colour or [value for value in pictures if 1 in _dims(value)[1::2]]
    if len(images) != 1:
        seen = ", ".join(f"{value.name} {[dim or '?' for dim in _dims(value)]}" for value in inputs)
        raise InvalidInputError(
            f"It takes {seen or 'nothing'}. Export it with one picture as its input, in colour as [B,3,H,W] "
            "or grey as [B,1,H,W]."
        )
    return images[0]


def _channels_of_first_layer(model: onnx.ModelProto) -> int | None:
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    layers = (node for node in model.graph.node if node.op_type == "Conv" and node.input[0] == PIXELS)
    plain = (node.input[1] for node in layers if attributes_of(node).get("group", 1) == 1)
    return next((int(shapes[name][1]) for name in plain if name in shapes), None)


def _size(asked: Input, metadata: Mapping[str, str]) -> dict[str, int]:
    given = asked.model_dump(include={"height", "width"}, exclude_unset=True)
    match literal(metadata, "imgsz"):
        case [int(height), int(width)]:
            return {"height": height, "width": width} | given
        case _:
            return {"height": asked.height, "width": asked.width}


def _put_before_input(model: onnx.ModelProto, op_type: str, *constants: Any, **attributes: Any) -> None:
    result = add_node(model, op_type, PIXELS, *constants, **attributes)
    for node in model.graph.node[:-1]:
        node.input[:] = [result if name == PIXELS else name for name in node.input]


def _fill(model: onnx.ModelProto, value: onnx.ValueInfoProto, canvas_hw: tuple[int, int]) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    declared, usual = _dims(value)[1:], FILLED_WITH_ONES.get(value.name, (2,))
    rest = np.array(declared if declared and all(declared) else usual, np.int64)
    batch = add_node(model, "Gather", add_node(model, "Shape", PIXELS), np.array([0], np.int64))
    shape = add_node(model, "Concat", batch, rest, axis=0)
    filled = add_node(model, "ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, dtype)))
    if value.name == CANVAS_SIZE:
        filled = add_node(model, "Mul", filled, np.array(canvas_hw, dtype))
    model.graph.node.append(helper.make_node("Identity", [filled], [value.name]))
    model.graph.input.remove(value)
