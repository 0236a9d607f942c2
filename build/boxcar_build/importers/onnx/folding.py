"""Replacing all that does not depend on the pixels with constants, as measured in real runs."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from boxcar_build.importers.onnx.graph import (
    SHAPE_READERS,
    add_constant,
    downstream,
    output_names,
    pruned,
    set_nodes,
)
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.operators import QDQ
from boxcar_build.importers.onnx.running import Frames, trace


def fold(model: onnx.ModelProto, batches: Sequence[Frames]) -> onnx.ModelProto:
    """A copy that holds as a constant each tensor that was the same for all these batches.

    Quantised weights stay behind their Q/DQ nodes, which is how TensorRT recognises them.
    """
    nodes = model.graph.node
    quantised = [node.output[0] for node in nodes if node.op_type in QDQ]
    live = downstream(model, [PIXELS, *quantised], stop_at=SHAPE_READERS)
    foldable = [name for node in nodes for name in node.output if name and name not in live]
    reshaped = [node.output[0] for node in nodes if node.op_type == "Reshape" and node.output[0] in live]
    traces = [trace(model, frames, shapes=reshaped, values=foldable) for frames in batches]
    constants = {
        name: value
        for name, value in traces[0].values.items()
        if isinstance(value, np.ndarray)
        and all(np.array_equal(value, each.values[name]) for each in traces[1:])
    }
    folded = pruned(model, output_names(model))
    replaced = [node for node in nodes if constants.keys() >= set(node.output)]
    names = {name for node in replaced for name in node.output}
    folded.graph.initializer.extend(numpy_helper.from_array(constants[name], name) for name in sorted(names))
    set_nodes(folded, [node for node in folded.graph.node if not names.intersection(node.output)])
    for node in folded.graph.node:
        if node.op_type == "Reshape" and node.output[0] in live:
            _fix_target(folded, node, [each.shapes[node.output[0]] for each in traces])
        elif node.op_type == "Concat":  # empty padding, which would pin the batch
            node.input[:] = [name for name in node.input if np.size(constants.get(name, 1))] or node.input
    return pruned(folded, output_names(model))


def _fix_target(model: onnx.ModelProto, node: onnx.NodeProto, shapes: list[tuple[int, ...]]) -> None:
    """A target that varies on one axis alone is a constant with -1 there."""
    target = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=False)]
    if target.count(-1) == 1 and 0 not in target:
        node.input[1] = add_constant(model, np.array(target, np.int64))
