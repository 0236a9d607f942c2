"""Engines without a GPU: onnxruntime computes each layer, and rounds its result as FP16 would."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from boxcar_build.importers.onnx.graph import set_nodes
from boxcar_build.importers.onnx.tidying import lift_to_fp32


def simulated(graph):
    """onnxruntime itself would keep FP32 between FP16 layers, and so hide their overflows."""
    onnx.checker.check_model(graph, full_check=True)  # as a strongly typed engine checks types
    model = onnx.shape_inference.infer_shapes(graph)
    typed = (*model.graph.value_info, *model.graph.output)
    halves = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    (source,) = model.graph.input
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    lift_to_fp32(model)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in halves:
                node.output[place] = f"{name}/exact"
                nodes.append(
                    helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=TensorProto.FLOAT16)
                )
                nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))
    set_nodes(model, nodes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.output]

    def run(tensors):
        frames = tensors[source.name].astype(dtype).astype(np.float32)
        results = [session.run(names, {source.name: frame[None]}) for frame in frames]
        return {name: np.concatenate(parts) for name, *parts in zip(names, *results, strict=True)}

    return run
