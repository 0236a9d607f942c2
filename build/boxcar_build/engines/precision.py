"""Precision lives in the ONNX graph: a strongly typed engine computes in the types that it is given."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto
from onnxruntime.transformers import float16

from boxcar_build.engines.qdq import for_tensorrt
from boxcar_build.importers.onnx.graph import inputs_of, output_names, producers, set_nodes
from boxcar_build.importers.onnx.tidying import sort_nodes
from boxcar_server.spec import Precision


def prepared(graph: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    """The same arithmetic in FP32, ready to be made FP16."""
    # onnxruntime would move Q/DQ nodes as it folds. The importer has folded around them.
    return fold_constants(graph) if precision == "fp16" else for_tensorrt(graph, precision)


def in_fp16(graph: onnx.ModelProto, wide: Collection[int] = ()) -> onnx.ModelProto:
    """`wide` lists, by their places, the nodes that stay in FP32, as do the tensors between them."""
    model = _copy(graph)
    names = _set_apart(model, wide)
    converted: onnx.ModelProto = float16.convert_float_to_float16(model, node_block_list=names)
    # The converter casts a tensor once for each FP32 node that reads it, always under the same name.
    set_nodes(converted, list({tuple(node.output): node for node in converted.graph.node}.values()))
    if wide:
        _skip_round_trips(converted, originals={node.name for node in model.graph.node})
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


def _copy(graph: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    return model


def _set_apart(model: onnx.ModelProto, wide: Collection[int]) -> list[str]:
    """Name the wide nodes, and give them their own copies of constants, which the converter would round."""
    graph, names = model.graph, []
    floats = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    copies: dict[str, str] = {}
    for place in sorted(wide):
        node = graph.node[place]
        node.name = f"boxcar/fp32/{node.op_type}_{place}"
        names.append(node.name)
        copies |= {name: f"boxcar/fp32/{name}" for name in node.input if name in floats}
        node.input[:] = [copies.get(name, name) for name in node.input]
    for name, copy in copies.items():
        graph.initializer.append(floats[name])
        graph.initializer[-1].name = copy
    return names


def _skip_round_trips(model: onnx.ModelProto, originals: Collection[str]) -> None:
    """Between two FP32 nodes the converter casts down and up again, which would overflow all the same."""
    makers = producers(model)

    def cast_from(name: str, to: int) -> str:
        node = makers.get(name)
        added = node is not None and node.op_type == "Cast" and node.name not in originals
        return node.input[0] if node is not None and added and node.attribute[0].i == to else ""

    for node in model.graph.node:
        sources = [cast_from(cast_from(name, TensorProto.FLOAT), TensorProto.FLOAT16) for name in node.input]
        node.input[:] = [source or name for source, name in zip(sources, node.input, strict=True)]
    sort_nodes(model)
    needed, kept = set(output_names(model)), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed |= inputs_of(node) | set(node.output)
            kept.append(node)
    set_nodes(model, reversed(kept))
    for values in (model.graph.initializer, model.graph.value_info):
        for place in reversed(range(len(values))):
            if values[place].name not in needed:
                del values[place]
