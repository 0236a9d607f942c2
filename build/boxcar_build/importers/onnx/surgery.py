"""Finding the boxes and scores that a graph's own post-processing starts from, to cut it there."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.dataflow import Dataflow, UntraceableError
from boxcar_build.importers.onnx.extras import masks_or_keypoints
from boxcar_build.importers.onnx.graph import add_node, attributes_of, output_names, upstream
from boxcar_build.importers.onnx.inference import as_yaml
from boxcar_build.importers.onnx.nms_settings import ONNX_NMS, PLUGINS, nms_settings
from boxcar_build.importers.onnx.running import Frames


@dataclass(frozen=True)
class Cut:
    roles: dict[str, str]
    """The tensors to keep, by their names in the family `decoded`."""
    keys: dict[str, Any]
    """Of the spec: what the part that is cut off was set to do."""
    family: str = "decoded"


def cut_tail(model: onnx.ModelProto, frames: Frames, notes: list[Note]) -> Cut | None:
    """None for a graph with no post-processing. May append nodes that lay the kept tensors out."""
    used = upstream(model, output_names(model))
    operators = [
        node
        for node in model.graph.node
        if node.op_type in (ONNX_NMS, *PLUGINS) and used.intersection(node.output)
    ]
    if operators:
        cut, name = _cut_nms(Dataflow(model, frames), operators), operators[0].op_type
        notes.append(Note("changed", f"cut the graph before {name}, keeping its {', '.join(cut.roles)}"))
        settings = cut.keys["defaults"] | cut.keys["limits"] | cut.keys["head"]
        notes.append(Note("read", f"from {name}: {as_yaml(settings)}"))
        return cut
    if sorted(output_names(model)) == ["boxes", "labels", "scores"] and "orig_target_sizes" in used:
        notes.append(Note("changed", "cut the graph before its top-k, as RT-DETR and D-FINE export it"))
        return _cut_top_k(Dataflow(model, frames))
    return None


def _cut_nms(flow: Dataflow, operators: list[onnx.NodeProto]) -> Cut:
    """Several operators are fine if they are one for each frame of the batch."""
    nms = operators[0]
    scores, objectness = _scores_behind(flow, nms.input[1])
    if any(_scores_behind(flow, other.input[1])[0] != scores for other in operators[1:]):
        raise UntraceableError(f"its {len(operators)} NMS operators work on different scores")
    boxes, rows = flow.boxes_behind(nms.input[0], scores)
    _check_all_classes_kept(flow, scores)
    kept = {"boxes": boxes, "scores": scores} | ({"objectness": objectness} if objectness else {})
    kept |= masks_or_keypoints(flow, scores, rows, set(kept.values()))
    reduced = objectness is not None or any(
        _takes_best_class(flow, name) for name in flow.lineage(nms.input[1])
    )
    keys = nms_settings(flow, nms, scores, best_class_only=reduced)
    roles = {role: name if role == "prototypes" else flow.as_rows(name, rows) for role, name in kept.items()}
    if nms.op_type.startswith("EfficientNMS") and len(nms.input) == 3:
        roles["boxes"] = _decode_with_anchors(flow, roles["boxes"], nms)
    return Cut(roles, keys)


def _scores_behind(flow: Dataflow, name: str) -> tuple[str, str | None]:
    """Every class's scores, and the objectness where that is multiplied into the best of them alone."""
    *_, top = flow.lineage(name)
    node = flow.producers.get(top)
    if node and node.op_type == "Mul":
        for best, other in (node.input, node.input[::-1]):
            if any(_takes_best_class(flow, each) for each in flow.lineage(best)):
                return _origin(flow, best), _origin(flow, other)
    return _origin(flow, name), None


def _origin(flow: Dataflow, name: str) -> str:
    if (origin := flow.origin(name)) is None:
        raise UntraceableError("its scores have no fixed shape before the NMS")
    return origin


def _check_all_classes_kept(flow: Dataflow, scores: str) -> None:
    """Where the tail picks a class from more scores than were found, the trail ended too early."""
    found = math.prod(flow.shapes[scores])
    pickers = (node for node in flow.model.graph.node if node.op_type == "ArgMax")
    if any(math.prod(flow.shapes.get(node.input[0], ())) > found for node in pickers):
        raise UntraceableError("it changes each box's best score in a way that Boxcar cannot follow")


def _takes_best_class(flow: Dataflow, name: str) -> bool:
    node = flow.producers.get(name)
    if node and node.op_type == "TopK":
        return bool(flow.constant(node.input[1]) == 1) if len(node.input) > 1 else False
    return node is not None and node.op_type == "ReduceMax"


def _decode_with_anchors(flow: Dataflow, offsets: str, plugin: onnx.NodeProto) -> str:
    """Do in the graph what EfficientNMS does with its third input."""
    model, anchors = flow.model, flow.constant(plugin.input[2])
    if anchors is None:
        raise UntraceableError("its anchors are not constant")
    anchors = anchors[:1].astype(np.float32)
    if attributes_of(plugin).get("box_coding") != 1:
        return add_node(model, "Add", offsets, anchors)
    is_size = np.array([0, 0, 1, 1], np.float32)
    sizes = np.tile(anchors[..., 2:], 2)
    centres = add_node(
        model, "Add", add_node(model, "Mul", offsets, sizes * (1 - is_size)), anchors * (1 - is_size)
    )
    growth = add_node(model, "Exp", add_node(model, "Mul", offsets, is_size))
    return add_node(model, "Add", centres, add_node(model, "Mul", growth, sizes * is_size))


def _cut_top_k(flow: Dataflow) -> Cut:
    before = upstream(flow.model, ["scores"])
    scores = next(
        (name for name in reversed(list(flow.shapes)) if name in before and len(flow.shapes[name]) == 3), None
    )
    if scores is None:
        raise UntraceableError("no scores were found before its top-k")
    boxes, rows = flow.boxes_behind("boxes", scores)
    head = {"box_format": "xyxy", "normalized": True, "suppress": False}
    return Cut({"boxes": flow.as_rows(boxes, rows), "scores": scores}, {"head": head}, family="rtdetr")
