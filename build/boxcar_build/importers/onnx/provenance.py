"""What the graph says about its outputs: which are made from which, and what rounds them."""

from collections.abc import Collection, Iterator

import onnx
from onnx import numpy_helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.dataflow import GATHERERS, REARRANGERS, REDUCERS
from boxcar_build.importers.onnx.graph import (
    SHAPE_READERS,
    attributes_of,
    downstream,
    output_names,
    producers,
)
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.operators import QDQ
from boxcar_build.importers.onnx.running import Frames, trace

RELABELLERS = ("Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast")
COARSEST_STEP = 0.05
"""Scores in steps of 1/255 are fine. A scale that also holds the pixels of boxes is over ten times this."""


def varying_outputs(model: onnx.ModelProto) -> list[str]:
    """The outputs that depend on the picture."""
    varying = downstream(model, [PIXELS], stop_at=SHAPE_READERS)
    return [name for name in output_names(model) if name in varying]


def feeds(model: onnx.ModelProto) -> dict[str, set[str]]:
    """For each output, the others that are computed from its values."""
    made_by, names = producers(model), set(output_names(model))
    found = {}
    for name in names:
        root = name
        while (node := made_by.get(root)) and node.op_type in RELABELLERS:
            root = node.input[0]
        found[name] = downstream(model, [root], stop_at=SHAPE_READERS) & names - {name}
    return found


def is_computed_from(model: onnx.ModelProto, name: str, others: Collection[str]) -> bool:
    """Whether an output holds nothing of the picture that these others lack."""
    made_by, known = producers(model), set(others)
    for each in others:
        while (node := made_by.get(each)) and node.op_type in RELABELLERS:
            known.add(each := node.input[0])
    fresh = {PIXELS}
    for node in model.graph.node:
        if node.op_type not in SHAPE_READERS and fresh.intersection(node.input):
            fresh |= set(node.output) - known
    return name not in fresh


def class_count(model: onnx.ModelProto, frames: Frames) -> int | None:
    """How many classes the graph picks its class ids from, by ArgMax or as the rest of a flat index."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in reversed(model.graph.node):
        if node.op_type == "ArgMax":
            shape = trace(model, frames, shapes=node.input).shapes[node.input[0]]
            return shape[int(attributes_of(node).get("axis", 0))]
        if node.op_type == "Mod" and node.input[1] in constants:
            divisor = numpy_helper.to_array(constants[node.input[1]])
            return int(divisor.item()) if divisor.size == 1 else None
    return None


def refuse_rounded_scores(model: onnx.ModelProto) -> None:
    """A quantiser that is given boxes and scores in one tensor chooses a scale that only suits the boxes."""
    made_by = producers(model)
    scales = {tensor.name: tensor for tensor in model.graph.initializer}
    last_layers = [node for node in _tail(made_by, output_names(model)) if node.op_type == "QuantizeLinear"]
    for node in last_layers:
        step = float(numpy_helper.to_array(scales[node.input[1]]).min()) if node.input[1] in scales else 0
        sources = {each.op_type for each in _tail(made_by, node.input[:1])}
        if step > COARSEST_STEP and sources & {"Sigmoid", "Softmax"}:
            effect = (
                "every score rounds to zero"
                if step >= 2
                else f"every score under {step / 2:.2g} rounds to zero"
            )
            raise InvalidInputError(
                f"Its scores are quantised in steps of {step:.2g}, at {node.name or node.output[0]}, "
                f"so {effect}. Export it again with only its convolutions quantised: give onnxruntime's "
                'quantize_static `op_types_to_quantize=["Conv"]`.'
            )


def _tail(made_by: dict[str, onnx.NodeProto], names: Collection[str]) -> Iterator[onnx.NodeProto]:
    """The nodes that pass values on to these tensors unchanged but for rounding, and those that made them."""
    waiting, seen = list(names), set(names)
    while waiting:
        if (node := made_by.get(waiting.pop())) is None:
            continue
        yield node
        passes = node.op_type in (*REARRANGERS, *GATHERERS, *REDUCERS, *QDQ)
        inputs = set(node.input if node.op_type == "Concat" else node.input[:1] if passes else ()) - seen
        seen |= inputs
        waiting += sorted(inputs)
