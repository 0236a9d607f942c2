"""Precision lives in the ONNX graph: a strongly typed engine computes in the types that it is given."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.transformers import float16

from boxcar_build.engines.quantizing.qdq import for_tensorrt
from boxcar_build.importers.onnx.tidying import sort_nodes
from boxcar_server.spec import Precision


def with_precision(graph: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    """The FP32 graph as an engine of this precision needs it, inputs and outputs included."""
    if precision == "fp32":
        return graph
    # onnxruntime would move Q/DQ nodes as it folds. The importer has folded around them.
    prepared = fold_constants(graph) if precision == "fp16" else for_tensorrt(graph, precision)
    converted: onnx.ModelProto = float16.convert_float_to_float16(prepared)
    sort_nodes(converted)  # the converter puts its casts last
    return converted


def fold_constants(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Grids and scales are then worked out in FP32, and not from rounded parts."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # onnxruntime lists every domain that it knows
    folded.opset_import.extend(graph.opset_import)
    return folded
