"""What a baked-in NMS was set to, as keys of a spec."""

from typing import Any

import numpy as np
import onnx

from boxcar_build.importers.onnx.dataflow import REARRANGERS, Dataflow
from boxcar_build.importers.onnx.graph import attributes_of, downstream, upstream
from boxcar_server.spec.serving import MOST_DETECTIONS

ONNX_NMS = "NonMaxSuppression"
PLUGINS = ("BatchedNMS_TRT", "BatchedNMSDynamic_TRT", "EfficientNMS_TRT", "EfficientNMSX_TRT")
ATTRIBUTES = {
    "scoreThreshold": ("defaults", "score_threshold"),
    "score_threshold": ("defaults", "score_threshold"),
    "iouThreshold": ("defaults", "iou_threshold"),
    "iou_threshold": ("defaults", "iou_threshold"),
    "class_agnostic": ("defaults", "class_agnostic"),
    "keepTopK": ("limits", "max_detections"),
    "max_output_boxes": ("limits", "max_detections"),
    "backgroundLabelId": ("head", "background"),
    "background_class": ("head", "background"),
}


def nms_settings(
    flow: Dataflow, nms: onnx.NodeProto, scores: str, *, best_class_only: bool
) -> dict[str, Any]:
    keys = _operator_settings(flow, nms, scores) if nms.op_type == ONNX_NMS else _plugin_settings(nms)
    defaults = keys["defaults"]
    defaults["multi_label"] = not best_class_only
    if best_class_only:
        # The operator sees one class. Exporters keep classes apart by moving each one's boxes far away.
        defaults["class_agnostic"] = nms.input[0] not in downstream(flow.model, _class_ids(flow, scores))
    for key in defaults.keys() & {"score_threshold", "iou_threshold"}:
        defaults[key] = round(min(max(defaults[key], 0), 1), 6)  # 0.45, not 0.449999988
    if not 0 < keys["limits"].get("max_detections", 1) <= MOST_DETECTIONS:
        keys["limits"] = {}
    return keys


def _plugin_settings(plugin: onnx.NodeProto) -> dict[str, Any]:
    values = {name: np.asarray(value) for name, value in attributes_of(plugin).items()}
    attributes = {
        name: each.item() for name, each in values.items() if each.size == 1 and each.dtype.kind in "if"
    }
    # A plugin answers in the coordinates that it was given, so this holds if its boxes prove to be in 0..1.
    keys: dict[str, Any] = {"defaults": {}, "limits": {}, "head": {}, "normalized_outputs": True}
    for name, (section, key) in ATTRIBUTES.items():
        if name in attributes:
            keys[section][key] = attributes[name]
    if attributes.get("box_coding") == 1:
        keys["head"]["box_format"] = "cxcywh"
    if attributes.get("score_activation"):
        keys["head"]["activation"] = "sigmoid"
    return keys


def _operator_settings(flow: Dataflow, nms: onnx.NodeProto, scores: str) -> dict[str, Any]:
    _, iou, score = (flow.constant(name) for name in [*nms.input[2:], "", "", ""][:3])
    keys: dict[str, Any] = {"defaults": {}, "limits": {}, "head": {}}
    if iou is not None:
        keys["defaults"]["iou_threshold"] = iou.item()
    if floors := [
        value.item()
        for value in (score, *_prefilters(flow, nms, scores))
        if value is not None and value.size == 1
    ]:
        keys["defaults"]["score_threshold"] = max(floors)
    if attributes_of(nms).get("center_point_box"):
        keys["head"]["box_format"] = "cxcywh"
    if caps := _caps(flow, nms):
        keys["limits"]["max_detections"] = min(caps)
    return keys


def _caps(flow: Dataflow, nms: onnx.NodeProto) -> list[int]:
    """Paddle keeps the best of what the operator leaves: a top-k of their number, or of a cap if less."""
    after, caps = downstream(flow.model, nms.output), []
    for top_k in flow.model.graph.node:
        if top_k.op_type == "TopK" and after.intersection(top_k.input[1:]):
            node = flow.producers[top_k.input[1]]
            while node.op_type in (*REARRANGERS, "ReduceMin"):
                node = flow.producers[node.input[0]]
            if node.op_type in ("Concat", "Min"):
                values = (flow.constant(name) for name in node.input)
                caps += [int(value.item()) for value in values if value is not None and value.size == 1]
    return caps


def _prefilters(flow: Dataflow, nms: onnx.NodeProto, scores: str) -> list[Any]:
    """The thresholds that scores must pass before they reach the operator."""
    before = upstream(flow.model, nms.input)
    tests = (node for node in flow.model.graph.node if node.op_type in ("Greater", "GreaterOrEqual"))
    return [
        flow.constant(node.input[1])
        for node in tests
        if node.output[0] in before and scores in flow.lineage(node.input[0])
    ]


def _class_ids(flow: Dataflow, scores: str) -> list[str]:
    pickers = (node for node in flow.model.graph.node if node.op_type in ("ArgMax", "TopK"))
    return [node.output[-1] for node in pickers if scores in flow.lineage(node.input[0])]
