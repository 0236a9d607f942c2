"""A tiny model with a YOLOv8-seg head that finds red, green and blue patches.

Each 8x8 cell of the canvas predicts a 12x12 box about its centre. A class scores by how much its
channel exceeds the mean of the other two in that cell, so grey frames have no detections.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LABELS = ("red", "green", "blue")
SIZE, CELL, BOX, PROTOTYPES = 64, 8, 12, 32


def write_toy_model(path, *, size=SIZE, labels=LABELS):
    cells = (size // CELL) ** 2
    y, x = np.mgrid[: size // CELL, : size // CELL].reshape(2, -1) * CELL + CELL / 2
    rows = np.zeros((1, 4 + 3 + PROTOTYPES, cells))
    rows[0, :4] = x, y, np.full(cells, BOX), np.full(cells, BOX)
    contrast = 1.5 * np.eye(3) - 0.5
    to_rows = np.zeros((rows.shape[1], 3, 1, 1))
    to_rows[4:7, :, 0, 0] = to_rows[7:10, :, 0, 0] = contrast
    to_prototypes = np.zeros((PROTOTYPES, 3, 1, 1))
    to_prototypes[:3, :, 0, 0] = 16 * contrast
    floats = {"rows": rows, "to_rows": to_rows, "to_prototypes": to_prototypes}
    floats["bias"] = np.full(PROTOTYPES, -4.0)
    constants = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in floats.items()]
    constants.append(numpy_helper.from_array(np.array([-1, *rows.shape[1:]]), "shape"))
    node = helper.make_node
    nodes = [
        node("AveragePool", ["images"], ["cells"], kernel_shape=[CELL, CELL], strides=[CELL, CELL]),
        node("Conv", ["cells", "to_rows"], ["contrast"]),
        node("Relu", ["contrast"], ["positive"]),
        node("Reshape", ["positive", "shape"], ["flat"]),
        node("Add", ["flat", "rows"], ["output0"]),
        node("AveragePool", ["images"], ["quarter"], kernel_shape=[4, 4], strides=[4, 4]),
        node("Conv", ["quarter", "to_prototypes", "bias"], ["output1"]),
    ]

    def tensor(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    outputs = [tensor("output0", *rows.shape[1:]), tensor("output1", PROTOTYPES, size // 4, size // 4)]
    graph = helper.make_graph(nodes, "toy", [tensor("images", 3, size, size)], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = {"author": "Ultralytics", "task": "segment", "names": str(dict(enumerate(labels)))}
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def deepened(path):
    """Give a toy model's file four more layers, which change next to nothing but can be quantised."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.input[:] = ["same" if name == "images" else name for name in node.input]
    layers = [("images", "wide", (16, 3)), ("wide", "deep", (16, 16)), ("deep", "hidden", (16, 16))]
    nodes = []
    for source, target, shape in [*layers, ("hidden", "same", (3, 16))]:
        arrays = {f"{target}_w": np.eye(*shape)[..., None, None], f"{target}_b": np.full(shape[0], 0.001)}
        model.graph.initializer.extend(numpy_helper.from_array(a.astype("f4"), n) for n, a in arrays.items())
        nodes.append(helper.make_node("Conv", [source, *arrays], [f"{target}_sum"]))
        nodes.append(helper.make_node("LeakyRelu", [f"{target}_sum"], [target]))
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    onnx.save(model, path)
    return path


def toy_frame(*patches, scale=1):
    """A black square frame. Each patch (row, column, class_id, score) paints one cell."""
    frame = np.zeros((SIZE, SIZE, 3), np.uint8)
    for row, column, class_id, score in patches:
        frame[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL, class_id] = score * 255
    return frame.repeat(scale, axis=0).repeat(scale, axis=1)


def toy_box(row, column, *, scale=1):
    """The box that a patch gives, in the frame's pixels."""
    x, y = (column + 0.5) * CELL, (row + 0.5) * CELL
    return np.clip([x - BOX / 2, y - BOX / 2, x + BOX / 2, y + BOX / 2], 0, SIZE) * scale
