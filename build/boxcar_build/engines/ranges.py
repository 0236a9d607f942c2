"""How large each of a graph's tensors gets."""

from collections.abc import Iterable

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from boxcar_server.stages.stage import Tensors


def measure_peaks(graph: onnx.ModelProto, feeds: Iterable[Tensors]) -> dict[str, float]:
    """The largest magnitude of each FP32 tensor that a node makes, over all the feeds."""
    probe = onnx.shape_inference.infer_shapes(graph)
    typed = (*probe.graph.value_info, *probe.graph.output)
    floats = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    nodes, names = [], []
    for node in graph.graph.node:
        nodes.append(node)
        for name in (name for name in node.output if name in floats):
            names.append(name)
            nodes.append(helper.make_node("Abs", [name], [f"boxcar/size/{name}"]))
            nodes.append(
                helper.make_node("ReduceMax", [f"boxcar/size/{name}"], [f"boxcar/peak/{name}"], keepdims=0)
            )
    probe.graph.ClearField("node")
    probe.graph.node.extend(nodes)
    outputs = [f"boxcar/peak/{name}" for name in names]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # This frees each tensor soon.
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    peaks = np.nan_to_num([session.run(outputs, dict(feed)) for feed in feeds], posinf=np.inf, neginf=0)
    return dict(zip(names, peaks.max(axis=0).tolist(), strict=True))
