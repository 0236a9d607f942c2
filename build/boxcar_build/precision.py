"""Precision lives in the ONNX graph: a strongly typed engine computes in the types that it is given."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.transformers import float16

from boxcar import BoxcarError
from boxcar_server.spec import Precision


def with_precision(graph: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    """The FP32 graph as an engine of this precision needs it, inputs and outputs included."""
    if precision == "fp32":
        return graph
    if precision != "fp16":
        raise BoxcarError(f"{precision} needs a graph with Q/DQ nodes: give --precision fp16 or fp32")
    return float16.convert_float_to_float16(_fold_constants(graph))


def _fold_constants(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Grids and scales are then worked out in FP32, and not from rounded parts."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
