"""Changes to a real model's file that keep its meaning, given the right pixels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from boxcar_build.importers.onnx.graph import rename, set_nodes
from boxcar_build.importers.onnx.tidying import lift_to_fp32, tidy


def opened(path):
    model = onnx.load(path)
    tidy(model)
    lift_to_fp32(model)
    model.graph.ClearField("value_info")
    return model


def image_input(model):
    return next(value for value in model.graph.input if len(value.type.tensor_type.shape.dim) == 4)


def prepend(model, *steps):
    """Put steps, each (operator, constants, attributes), between the input and all that reads it."""
    source = name = image_input(model).name
    nodes = []
    for operator, constants, attributes in steps:
        inputs = [name]
        for constant in constants:
            inputs.append("" if constant is None else f"opening{len(model.graph.initializer)}")
            if constant is not None:
                model.graph.initializer.append(numpy_helper.from_array(constant, inputs[-1]))
        name = f"step{len(model.graph.node) + len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))
    for node in model.graph.node:
        node.input[:] = [name if each == source else each for each in node.input]
    set_nodes(model, [*nodes, *model.graph.node])


def by_channel(values):
    return np.broadcast_to(np.array(values, np.float32), 3).reshape(1, 3, 1, 1).copy()


def normalise_in_graph(model, mean, std):
    steps = [("Sub", [by_channel(mean)], {})] if np.any(mean) else []
    prepend(model, *steps, ("Div", [by_channel(std)], {}))


def swap_in_graph(model):
    prepend(model, ("Gather", [np.array([2, 1, 0])], {"axis": 1}))


def edit_first_weights(model, edit):
    """`edit` takes and gives (filters, groups of three channels, 3, height, width)."""
    name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    weights = numpy_helper.to_array(tensor)
    edited = edit(weights.reshape(len(weights), -1, 3, *weights.shape[2:])).astype(np.float32)
    tensor.CopyFrom(numpy_helper.from_array(edited.reshape(len(weights), -1, *weights.shape[2:]), name))


def fold_scale(model, factor):
    edit_first_weights(model, lambda weights: weights * by_channel(factor))


def fold_swap(model):
    edit_first_weights(model, lambda weights: weights[:, :, ::-1])


def set_input_shape(model, *shape):
    value = image_input(model)
    value.CopyFrom(helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))


def strip(model):
    """Leave nothing that names the exporter or a layer."""
    model.ClearField("metadata_props")
    model.producer_name = model.graph.name = "stripped"
    outside = {value.name for values in (model.graph.input, model.graph.output) for value in values}
    names = [tensor.name for tensor in model.graph.initializer]
    for node in model.graph.node:
        node.name = ""
        names += node.output
    rename(model, {name: f"t{index}" for index, name in enumerate(names) if name and name not in outside})


def reorder_outputs(model, random):
    """In another order, and under other names."""
    outputs = [value.name for value in model.graph.output]
    order = random.permutation(len(outputs))
    model.graph.ClearField("output")
    for position, index in enumerate(order):
        model.graph.node.append(helper.make_node("Identity", [outputs[index]], [f"result{position}"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"result{position}"))


def transpose_outputs(model):
    """For a model whose outputs all have three axes."""
    for value in model.graph.output:
        model.graph.node.append(
            helper.make_node("Transpose", [value.name], [f"{value.name}T"], perm=[0, 2, 1])
        )
        value.CopyFrom(onnx.ValueInfoProto(name=f"{value.name}T"))


def saved(model, path):
    onnx.save(model, path)
    return path
