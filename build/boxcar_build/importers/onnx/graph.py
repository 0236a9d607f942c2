"""Walking and editing an ONNX graph whose nodes are in topological order."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

SHAPE_READERS = ("Shape", "Size")


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the branches and loop bodies within it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in all_graphs(model.graph) for node in graph.node)


def inputs_of(node: onnx.NodeProto) -> set[str]:
    """With the names that its subgraphs use."""
    inner = (name for graph in subgraphs(node) for child in graph.node for name in inputs_of(child))
    return {*node.input, *inner} - {""}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in model.graph.node for name in node.output if name}


def upstream(model: onnx.ModelProto, names: Iterable[str]) -> set[str]:
    """These tensors and all that they are computed from."""
    found = set(names)
    for node in reversed(model.graph.node):
        if found.intersection(node.output):
            found |= inputs_of(node)
    return found


def downstream(model: onnx.ModelProto, names: Iterable[str], *, stop_at: Collection[str] = ()) -> set[str]:
    """These tensors and all that are computed from them, except through the operators in `stop_at`."""
    found = set(names)
    for node in model.graph.node:
        if node.op_type not in stop_at and found & inputs_of(node):
            found.update(filter(None, node.output))
    return found


def pruned(model: onnx.ModelProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """A copy with these outputs, as yet untyped, and only what they need."""
    needed, graph = upstream(model, outputs), model.graph
    kept = helper.make_graph(
        [node for node in graph.node if needed.intersection(node.output)],
        graph.name or "detector",
        [value for value in graph.input if value.name in needed],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    opsets = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")][:1]
    # From version 4 on, weights need not be listed as inputs.
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return helper.make_model(kept, opset_imports=opsets, ir_version=ir_version, producer_name="boxcar")


def output_names(model: onnx.ModelProto) -> list[str]:
    return [value.name for value in model.graph.output]


def set_nodes(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> None:
    copy = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(copy.node)


def add_constant(model: onnx.ModelProto, value: NDArray[Any]) -> str:
    name = _fresh_name(model, "constant")
    model.graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def add_node(model: onnx.ModelProto, op_type: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
    """Append an operator on tensors and constants, and return the name of its output."""
    names = [each if isinstance(each, str) else add_constant(model, each) for each in inputs]
    output = _fresh_name(model, op_type)
    model.graph.node.append(helper.make_node(op_type, names, [output], name=output, **attributes))
    return output


def _fresh_name(model: onnx.ModelProto, stem: str) -> str:
    """Unique even in a graph that has been through Boxcar before."""
    taken = {tensor.name for tensor in model.graph.initializer} | producers(model).keys()
    return next(name for index in range(len(taken) + 1) if (name := f"boxcar/{stem}_{index}") not in taken)


def rename(model: onnx.ModelProto, names: Mapping[str, str]) -> None:
    """A tensor that already has one of the new names gives it up."""
    names = {**{new: f"boxcar/former_{new}" for new in names.values()}, **names}
    for graph in all_graphs(model.graph):
        for values in (graph.input, graph.output, graph.initializer):
            for value in values:
                value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
