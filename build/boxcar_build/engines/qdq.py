"""Q/DQ graphs as TensorRT takes them: signed, symmetric, and with biases in floating point."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper, version_converter

from boxcar import InvalidInputError
from boxcar_build.importers.onnx.graph import output_names, pruned, set_nodes
from boxcar_build.importers.onnx.operators import QDQ, quantised_precision
from boxcar_server.spec import Precision

OPSET = 19
"""The first in which Q/DQ nodes take FP16 and give FP8."""
_UNSIGNED_ZERO = 128


def for_tensorrt(graph: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    """A copy that computes the same, with the same scales, and is ready to have its floats made FP16."""
    if quantised_precision(graph) != precision:
        raise InvalidInputError(
            f"{precision} needs a graph with {precision} Q/DQ nodes: give --calibrate DIR"
        )
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    _dequantize_biases(model)
    _make_signed(model)
    model = pruned(model, output_names(model))
    for output, declared in zip(model.graph.output, graph.graph.output, strict=True):
        output.CopyFrom(declared)
    return with_qdq_opset(model)


def with_qdq_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) >= OPSET:
        return model
    try:
        converted = version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise InvalidInputError(
            f"8-bit graphs need ONNX opset {OPSET}, and this one cannot be converted: export it with "
            f"opset {OPSET} or later. onnx said: {error}"
        ) from error
    converted.ir_version = max(converted.ir_version, onnx.IR_VERSION_2023_5_5)
    return converted


def _dequantize_biases(model: onnx.ModelProto) -> None:
    """onnxruntime's quantiser leaves them as INT32, which TensorRT cannot dequantise."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    biases = {name for name, tensor in constants.items() if tensor.data_type == TensorProto.INT32}
    kept = []
    for node in model.graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in biases:
            steps, scale = (numpy_helper.to_array(constants[name]) for name in node.input[:2])
            bias = (steps * scale).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(bias, node.output[0]))
        else:
            kept.append(node)
    set_nodes(model, kept)


def _make_signed(model: onnx.ModelProto) -> None:
    """UINT8 about 128 is INT8 about 0. No other zero point can be moved without changing the model."""
    pairs = [node for node in model.graph.node if node.op_type in QDQ]
    operands, zeros = (
        {name for node in pairs for name in node.input[place]} for place in (slice(3), slice(2, 3))
    )
    for tensor in model.graph.initializer:
        if tensor.name in operands and tensor.data_type == TensorProto.UINT8:
            signed = numpy_helper.to_array(tensor).astype(np.int16) - _UNSIGNED_ZERO
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(signed, np.int8), tensor.name))
        if (
            tensor.name in zeros
            and tensor.data_type == TensorProto.INT8
            and numpy_helper.to_array(tensor).any()
        ):
            raise InvalidInputError(
                f"TensorRT takes only symmetric quantisation, and {tensor.name} is off centre"
            )
