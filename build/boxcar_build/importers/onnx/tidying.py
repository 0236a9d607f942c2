"""Bringing the graphs of all exporters to one form: sorted, FP32, and with constants as initializers."""

import graphlib

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.graph import all_graphs, inputs_of, set_nodes


def tidy(model: onnx.ModelProto) -> None:
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
    for node in filter(_holds_tensor, graph.node):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    set_nodes(model, [node for node in graph.node if not _holds_tensor(node)])
    sort_nodes(model)


def _holds_tensor(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.attribute[0].name == "value"


def sort_nodes(model: onnx.ModelProto) -> None:
    """Graph editors often append nodes out of order. A graph that is in order is left as it is."""
    nodes = model.graph.node
    made_by = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: sorted(made_by[name] for name in inputs_of(node) if name in made_by)
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index, earliers in needs.items() for earlier in earliers):
        return
    try:
        set_nodes(model, [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()])
    except graphlib.CycleError as error:
        raise InvalidInputError("Its graph has a cycle, so the file is damaged. Export it again.") from error


def lift_to_fp32(model: onnx.ModelProto) -> bool:
    """Widen all that is FP16, which loses nothing, and say whether anything was."""
    lifted = False
    for graph in all_graphs(model.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
            if tensor.data_type == TensorProto.FLOAT16:
                tensor.CopyFrom(
                    numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
                )
                lifted = True
        for attribute in attributes:
            if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    return lifted
