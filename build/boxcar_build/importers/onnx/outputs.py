"""A graph's outputs in the layouts that families expect, however the exporter wrote them."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from boxcar_build.importers.onnx.graph import add_node
from boxcar_server.families.family import Sample
from boxcar_server.families.grids import are_on_grids, are_one_a_cell
from boxcar_server.families.tensor import Tensor

FEWEST_QUERIES = 100


def first_frame(name: str, array: Any, batch: int) -> Tensor | None:
    """One frame of an output, as floats with a batch axis. None for one that is no tensor of numbers."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        return None
    if array.ndim >= 2 and array.shape[0] == batch:
        tensor = Tensor(array[:1], name)
    elif batch == 1:
        tensor = Tensor(array, name).reshape(*array.shape or (1,))
    else:
        return None
    if array.dtype != np.float32:
        tensor = Tensor(tensor.values.astype(np.float32), "Cast", (tensor,), {"to": TensorProto.FLOAT})
    return tensor


def laid_out(sample: Sample) -> dict[str, Tensor]:
    """The sample's tensors with rows as [1,A,columns] and maps as [1,channels,h,w]."""
    tensors = {name: _squeezed(tensor, sample) for name, tensor in sample.tensors.items()}
    shared = Counter(size for tensor in tensors.values() for size in set(tensor.shape[1:]))
    return {name: _turned(tensor, sample, shared) for name, tensor in tensors.items()}


def _squeezed(tensor: Tensor, sample: Sample) -> Tensor:
    shape = tensor.shape[1:]
    if len(shape) == 1:
        return tensor.reshape(*shape, 1)
    sizes = [size for size in shape if size != 1]
    is_map = len(shape) == 3 and (_is_map(shape[1:], sample) or _is_map(shape[:2], sample))
    if len(shape) > 2 and len(sizes) <= 2 and shape[1:] != (1, 4) and not is_map:
        return tensor.reshape(*[*sizes, 1, 1][:2])
    return tensor


def _is_map(size: tuple[int, ...], sample: Sample) -> bool:
    return any(
        size == (math.ceil(sample.height / 2**level), math.ceil(sample.width / 2**level))
        for level in range(8)
    )


def _turned(tensor: Tensor, sample: Sample, shared: Mapping[int, int]) -> Tensor:
    shape = tensor.shape[1:]
    if len(shape) == 3 and _is_map(shape[:2], sample) and not _is_map(shape[1:], sample):
        return tensor.transpose(0, 3, 1, 2)
    if len(shape) != 2 or (len(sample.tensors) == 1 and shape[0] <= 4):  # a whole row has more columns
        return tensor
    first, second = (
        (size > 4, are_on_grids(size, sample), shared[size], size >= 16 and are_one_a_cell(size, sample))
        for size in shape
    )
    if first != second:
        columns_first = second > first
    else:  # a square on grids is likeliest to be YOLOv8's
        columns_first = first[1] or shape[0] < min(FEWEST_QUERIES, shape[1] / 2)
    return tensor.transpose(0, 2, 1) if columns_first else tensor


def add_tensors(model: onnx.ModelProto, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Append the nodes that compute these tensors, and return their names in the graph."""
    names: dict[Tensor, str] = {}

    def add(tensor: Tensor) -> str:
        if not tensor.inputs:
            return tensor.operator
        if tensor not in names:
            inputs = [add(each) if isinstance(each, Tensor) else each for each in tensor.inputs]
            attributes = dict(tensor.attributes)
            if tensor.operator == "Slice" and _opset(model) < 10:  # its bounds were attributes then
                attributes = dict(zip(("starts", "ends", "axes"), map(list, inputs[1:]), strict=True))
                inputs = inputs[:1]
            names[tensor] = add_node(model, tensor.operator, *inputs, **attributes)
        return names[tensor]

    return {role: add(tensor) for role, tensor in tensors.items()}


def _opset(model: onnx.ModelProto) -> int:
    return int(next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")))


def put_batch_first(model: onnx.ModelProto) -> None:
    """InsightFace flattens maps as [h,w,B,C]. For one frame [B,h,w,C] is the same, and it can batch."""
    reshaped = {node.input[0] for node in model.graph.node if node.op_type == "Reshape"}
    otherwise_read = {name for node in model.graph.node if node.op_type != "Reshape" for name in node.input}
    after_convolution = {node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Mul")}
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.input[0] in after_convolution and node.attribute:
            order = node.attribute[0].ints
            if list(order) == [2, 3, 0, 1] and node.output[0] in reshaped - otherwise_read:
                order[:] = [0, 2, 3, 1]
