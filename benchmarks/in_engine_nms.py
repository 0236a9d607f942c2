"""A YOLOv8 engine with NMS inside it, for the TensorRT versions that can build one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar_build.engines.builder import build_plan
from boxcar_build.engines.precision import in_fp16, prepared
from boxcar_server import tensorrt_api
from boxcar_server.arrays import Array

KINDS = ("EfficientNMS_TRT", "INMSLayer")


def engine_with_nms(
    kind: str, graph_file: Path, pixels: Array, *, score: float, iou: float, most: int = 300
) -> Callable[[], None]:
    """A function that runs it on `pixels` and waits. Raises BoxcarError where TensorRT refuses."""
    model = in_fp16(prepared(onnx.load(graph_file), "fp16"))
    graph = model.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(pixels)
    graph.initializer.append(numpy_helper.from_array(np.array([4, 80]), "nms_split"))
    graph.node.append(helper.make_node("Split", ["rows", "nms_split"], ["nms_columns", "nms_scores"], axis=1))
    graph.node.append(helper.make_node("Transpose", ["nms_columns"], ["nms_boxes"], perm=[0, 2, 1]))
    del graph.output[:], graph.value_info[:]
    (_add_plugin if kind == KINDS[0] else _add_layer)(graph, score, iou, most)
    return _runner(build_plan(model.SerializeToString(), "fp32"), pixels)  # the graph is in FP16 already


def _add_plugin(graph: onnx.GraphProto, score: float, iou: float, most: int) -> None:
    types = {"count": TensorProto.INT32, "boxes": TensorProto.FLOAT16, "scores": TensorProto.FLOAT16}
    types["classes"] = TensorProto.INT32
    options: dict[str, Any] = {
        "score_threshold": score,
        "iou_threshold": iou,
        "max_output_boxes": most,
        "box_coding": 1,
    }
    options |= {"background_class": -1, "score_activation": 0, "plugin_version": "1"}
    graph.node.append(helper.make_node("Transpose", ["nms_scores"], ["nms_by_box"], perm=[0, 2, 1]))
    graph.node.append(helper.make_node(KINDS[0], ["nms_boxes", "nms_by_box"], list(types), **options))
    graph.output.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in types.items())
    if not tensorrt_api.is_rtx():
        tensorrt_api.tensorrt().init_libnvinfer_plugins(tensorrt_api.logger(), "")


def _add_layer(graph: onnx.GraphProto, score: float, iou: float, most: int) -> None:
    """The indices are only summed, which spares this peer the gathers that a real one needs."""
    limits: dict[str, Array] = {
        "nms_most": np.array([most]),
        "nms_iou": np.float32([iou]),
        "nms_score": np.float32([score]),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in limits.items())
    inputs = ["nms_boxes", "nms_scores", *limits]
    graph.node.append(helper.make_node("NonMaxSuppression", inputs, ["nms_kept"], center_point_box=1))
    graph.node.append(helper.make_node("ReduceSum", ["nms_kept"], ["sum"]))
    graph.output.append(helper.make_tensor_value_info("sum", TensorProto.INT64, None))


def _runner(plan: bytes, pixels: Array) -> Callable[[], None]:
    trt = tensorrt_api.tensorrt()
    engine = trt.Runtime(tensorrt_api.logger()).deserialize_cuda_engine(plan)
    context, stream = engine.create_execution_context(), cupy.cuda.get_current_stream()
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    buffers = [pixels, *(cupy.empty(tuple(engine.get_tensor_shape(name)), "int64") for name in names[1:])]

    def run() -> None:
        for name, buffer in zip(names, buffers, strict=True):
            context.set_tensor_address(name, buffer.data.ptr)
        if not context.execute_async_v3(stream.ptr):
            raise RuntimeError(f"{engine.name} did not run")
        stream.synchronize()

    return run
