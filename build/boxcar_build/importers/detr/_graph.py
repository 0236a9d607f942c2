"""An ONNX graph, written layer by layer from named weights. Tensors are passed by name."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = Mapping[str, NDArray[Any]]

_NORM_EPSILON = 1e-5


class UnsupportedError(Exception):
    """Names a part of a checkpoint that these layers do not cover."""


class Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def count(self, pattern: str) -> int:
        """How many weights have this name, with 0, 1, 2 and so on in its braces."""
        return next(n for n in itertools.count() if pattern.format(n) not in self.weights)

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], name=f"to_{output}", **attributes))
        return output

    def floats(self, values: NDArray[Any]) -> str:
        return self._constant(values.astype(np.float32))

    def integers(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def reshape(self, tensor: str, *shape: int) -> str:
        """The batch axis stays, and `shape` is the rest."""
        return self.op("Reshape", tensor, self.integers(0, *shape))

    def linear(self, tensor: str, layer: str, *, gain: float = 1, output: str = "") -> str:
        weight, bias = self._parameters(layer)
        product = self.op("MatMul", tensor, self.floats(gain * weight.reshape(len(weight), -1).T))
        return self.op("Add", product, self.floats(gain * bias), output=output)

    def layer_norm(self, tensor: str, layer: str) -> str:
        parameters = map(self.floats, self._parameters(layer))
        return self.op("LayerNormalization", tensor, *parameters, epsilon=_NORM_EPSILON)

    def conv_norm(self, tensor: str, conv: str, norm: str, *, stride: int = 1, dilation: int = 1) -> str:
        """A convolution, with the batch norm that follows it folded in."""
        weight, bias = self._parameters(norm)
        scale = weight / np.sqrt(self.weights[f"{norm}.running_var"] + _NORM_EPSILON)
        kernel = self.weights[f"{conv}.weight"] * scale[:, None, None, None]
        shift = bias - self.weights[f"{norm}.running_mean"] * scale
        side = kernel.shape[-1]
        geometry: dict[str, Any] = {
            "kernel_shape": [side] * 2,
            "strides": [stride] * 2,
            "pads": [side // 2 * dilation] * 4,
        }
        if dilation > 1 and side > 1:
            geometry["dilations"] = [dilation] * 2
        return self.op("Conv", tensor, self.floats(kernel), self.floats(shift), **geometry)

    def _parameters(self, layer: str) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name
