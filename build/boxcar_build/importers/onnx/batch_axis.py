"""Rewriting the constants that pin a folded graph to one batch size. The result is a guess, to be proved."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from boxcar_build.importers.onnx.graph import add_constant, add_node, attributes_of, output_names, pruned
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.running import Frames, pixel_tensors, trace
from boxcar_build.importers.onnx.tidying import sort_nodes

Shape = tuple[int, ...]


class Place(NamedTuple):
    """Where the batch is in a tensor. It may share its axis with heads, windows or tokens."""

    axis: int
    outer: int
    """The factor of that axis that varies more slowly than the batch."""


def free_batch_axis(folded: onnx.ModelProto, frames: Frames) -> onnx.ModelProto:
    """`frames` is a batch of the size that the graph takes now."""
    model = pruned(folded, output_names(folded))
    shapes = {PIXELS: frames.shape, **trace(model, frames, shapes=pixel_tensors(model)).shapes}
    places = {PIXELS: Place(0, 1)}
    for node in list(model.graph.node):
        batched = [name for name in node.input if name in places]
        if not batched or node.output[0] not in shapes:
            continue
        source, after = max(batched, key=lambda name: len(shapes[name])), shapes[node.output[0]]
        place = _follow(node, places[source], shapes[source], after, len(frames))
        places |= {name: place for name in node.output if name in shapes}
        if node.op_type in ("Reshape", "Expand") and after:
            size = -1 if node.op_type == "Reshape" else 1
            node.input[1] = add_constant(
                model, np.array([*after[: place.axis], size, *after[place.axis + 1 :]])
            )
        elif node.op_type == "Resize" and any(node.input[3:]):
            node.input[2:] = [add_constant(model, np.divide(after, shapes[source]).astype(np.float32))]
        elif node.op_type in ("Concat", "GatherElements"):  # these do not broadcast their constants
            is_batch = np.eye(len(after), dtype=np.int64)[place.axis]
            node.input[:] = [
                each if each in places else _repeat(model, each, source, is_batch) for each in node.input
            ]
    sort_nodes(model)
    return pruned(model, output_names(model))


def _follow(node: onnx.NodeProto, place: Place, before: Shape, after: Shape, batch: int) -> Place:
    if node.op_type == "Transpose" and before:
        order = attributes_of(node).get("perm", range(len(before))[::-1])
        return place._replace(axis=order.index(place.axis))
    if node.op_type in ("Reshape", "Flatten"):
        return _after_reshape(math.prod(before[: place.axis]) * place.outer, after, batch)
    if len(before) == len(after) or before[: place.axis + 1] == after[: place.axis + 1]:
        return place
    return place._replace(axis=max(0, place.axis + len(after) - len(before)))


def _after_reshape(slower: int, shape: Shape, batch: int) -> Place:
    """`slower` is the product of all that varies more slowly than the batch, which a reshape keeps.

    A batch of one fits on either side of a border between axes. An axis of its own is likeliest, then the
    start of an axis, unless that is the last one, which holds features.
    """
    outers = (divmod(slower, max(1, math.prod(shape[:axis]))) for axis in range(len(shape)))
    fits = [
        Place(axis, outer)
        for axis, (outer, rest) in enumerate(outers)
        if outer and not rest and shape[axis] % (outer * batch) == 0
    ]
    return min(
        fits,
        key=lambda fit: (shape[fit.axis] != batch, fit.axis == len(shape) - 1, fit.outer),
        default=Place(0, 1),
    )


def _repeat(model: onnx.ModelProto, constant: str, like: str, is_batch: NDArray[np.int64]) -> str:
    batch_size = add_node(model, "Mul", add_node(model, "Shape", like), is_batch)
    return add_node(model, "Expand", constant, add_node(model, "Add", batch_size, 1 - is_batch))
