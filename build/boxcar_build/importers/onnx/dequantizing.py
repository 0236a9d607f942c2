"""Turning a quantised graph back into float.

Weights keep their rounded values. Activations are no longer rounded, but are still clipped to their ranges,
since a quantiser drops a ReLU that its range implies.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.graph import attributes_of, downstream, output_names, pruned, set_nodes
from boxcar_build.importers.onnx.operators import INTEGER_KERNELS, QDQ
from boxcar_build.importers.onnx.running import run

Constants = Mapping[str, NDArray[Any]]

_LAYERS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul", "QLinearConv": "Conv", "QLinearMatMul": "MatMul"}
_STEPS = {
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 65535),
    TensorProto.INT16: (-32768, 32767),
    TensorProto.FLOAT8E4M3FN: (-448, 448),
}


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(node.op_type in (*QDQ, *INTEGER_KERNELS) for node in model.graph.node)


def in_float(graph: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each integer tensor holds the real values that it stood for."""
    rewriter = _Rewriter(graph)
    try:
        for node in graph.graph.node:
            rewriter.add(node)
        model = rewriter.finished()
        onnx.shape_inference.infer_shapes(model, check_type=True)
    except (KeyError, onnx.shape_inference.InferenceError) as error:
        raise InvalidInputError(
            f"its quantised layers cannot be turned back into float ({error}): start from the model before "
            "it was quantised, or give --device cpu"
        ) from error
    return model


class _Rewriter:
    def __init__(self, graph: onnx.ModelProto) -> None:
        self._graph, self._nodes = graph, list[onnx.NodeProto]()
        self._types = {tensor.name: tensor.data_type for tensor in graph.graph.initializer}
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
        self._made = dict(_dequantized_constants(graph))
        self._constants |= self._made
        self._unscaled: dict[str, onnx.NodeProto] = {}
        """By the name of its sums, each integer layer whose weights still lack their scale."""
        self._reads = [name for node in graph.graph.node for name in node.input] + output_names(graph)

    def add(self, node: onnx.NodeProto) -> None:
        kind, output = node.op_type, node.output[0]
        if output in self._made:
            return
        if kind == "QuantizeLinear":
            self._clip(node.input[0], output, *node.input[1:])
        elif kind == "DequantizeLinear":
            self._emit("Identity", [node.input[0]], output)
        elif kind == "DynamicQuantizeLinear":
            self._emit("Identity", [node.input[0]], output)
            self._constant(node.output[1], 1)
        elif kind in ("ConvInteger", "MatMulInteger"):
            left, right, left_zero, right_zero = [*node.input, "", ""][:4]
            operands = [self._real(node, left, "", left_zero), self._real(node, right, "", right_zero)]
            self._unscaled[output] = self._emit(_LAYERS[kind], operands, output, **attributes_of(node))
        elif kind in _LAYERS:
            self._add_linear_layer(node)
        elif not self._absorbed(node):
            self._nodes.append(node)

    def finished(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._graph)
        set_nodes(model, self._nodes)
        model.graph.initializer.extend(numpy_helper.from_array(self._made[name], name) for name in self._made)
        model = pruned(model, output_names(model))
        for output, declared in zip(model.graph.output, self._graph.graph.output, strict=True):
            output.CopyFrom(declared)
        return model

    def _add_linear_layer(self, node: onnx.NodeProto) -> None:
        names, output = list(node.input), node.output[0]
        operands = [self._real(node, *names[:3]), self._real(node, *names[3:6])]
        if any(names[8:]):
            steps, first, second = (self._constants[names[place]] for place in (8, 1, 4))
            operands.append(self._constant(f"{output}/bias", steps * first * second))
        self._emit(_LAYERS[node.op_type], operands, f"{output}/whole", **attributes_of(node))
        self._clip(f"{output}/whole", output, *names[6:8])

    def _absorbed(self, node: onnx.NodeProto) -> bool:
        """Move the scale of an integer layer's sums into its weights, so that the sums fit FP16."""
        output, known = node.output[0], [self._constants.get(name) for name in node.input]
        if node.op_type == "Mul" and known[0] is not None and known[1] is not None and known[0].dtype == "f4":
            self._constant(output, known[0] * known[1])
            return True
        layer = self._unscaled.get(node.input[0]) if node.input else None
        if layer is None or self._reads.count(node.input[0]) > 1 or layer.input[1] not in self._made:
            return False
        if node.op_type == "Cast":
            self._unscaled[output] = layer
        elif (
            node.op_type == "Mul"
            and known[1] is not None
            and (layer.op_type != "Conv" or known[1].ndim != 1 or known[1].size == 1)
        ):
            self._constant(
                layer.input[1], self._made[layer.input[1]] * self._by_channel(layer, known[1], layer.input[1])
            )
        else:
            return False
        layer.output[0] = output
        return True

    def _real(self, layer: onnx.NodeProto, name: str, scale: str, zero: str) -> str:
        if name not in self._constants:
            return name
        values = self._constants[name].astype(np.float32)
        if zero:
            values = values - self._by_channel(layer, self._constants[zero], name)
        if scale:
            values = values * self._by_channel(layer, self._constants[scale], name)
        return self._constant(f"{layer.output[0]}/{name}", values)

    def _by_channel(self, layer: onnx.NodeProto, values: NDArray[Any], weights: str) -> NDArray[Any]:
        """One value, or one for each output channel, shaped to meet the weights."""
        trailing = self._constants[weights].ndim - 1 if "Conv" in layer.op_type else 0
        return values.reshape(-1, *[1] * trailing)

    def _clip(self, source: str, output: str, scale: str, zero: str = "") -> None:
        steps = _STEPS.get(self._types.get(zero, TensorProto.UINT8))
        if steps is None or scale not in self._constants or self._constants[scale].size > 1:
            self._emit("Identity", [source], output)
            return
        centre = float(self._constants[zero].astype(np.float32).item()) if zero else 0
        low, high = ((step - centre) * self._constants[scale].item() for step in steps)
        opset = next(each.version for each in self._graph.opset_import if each.domain in ("", "ai.onnx"))
        if opset < 11:  # the bounds were attributes then
            self._emit("Clip", [source], output, min=float(low), max=float(high))
        else:
            bounds = self._constant(f"{output}/low", low), self._constant(f"{output}/high", high)
            self._emit("Clip", [source, *bounds], output)

    def _constant(self, name: str, values: Any) -> str:
        self._made[name] = self._constants[name] = np.asarray(values, np.float32)
        return name

    def _emit(self, kind: str, inputs: list[str], output: str, **attributes: Any) -> onnx.NodeProto:
        self._nodes.append(helper.make_node(kind, inputs, [output], name=f"{output}/float", **attributes))
        return self._nodes[-1]


def _dequantized_constants(graph: onnx.ModelProto) -> Constants:
    """Weights and biases, as onnxruntime computes them."""
    live = downstream(graph, [value.name for value in graph.graph.input])
    names = [node.output[0] for node in graph.graph.node if node.op_type == "DequantizeLinear"]
    names = [name for name in names if name not in live]
    return run(pruned(graph, names), np.zeros(1, np.float32)) if names else {}
