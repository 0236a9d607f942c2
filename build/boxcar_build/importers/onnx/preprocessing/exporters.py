"""The tools whose files can be told at sight, and the pre-processing that they train with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from boxcar_build.importers.onnx.graph import attributes_of, output_names, producers
from boxcar_server.families import detr, yolox
from boxcar_server.spec.input import Input

_ULTRALYTICS_LAYER = re.compile(r"model\.\d+[./](conv|cv1)[./]")
_SMALLEST_PATCH = 14


@dataclass(frozen=True)
class Convention:
    origin: str
    """Completes "the pre-processing, from ..."."""
    recipe: Input
    """As the first layer sees it."""
    is_stated: bool = False
    """Whether the file or its user says so. Otherwise it is told from the graph's looks."""
    is_sure: bool = True
    """False for an exporter whose models differ in their mean and deviation. `recipe` is the commonest."""


def exporter_of(model: onnx.ModelProto, metadata: Mapping[str, str]) -> Convention | None:
    """Takes the graph as the file has it, with its own names and inputs."""
    inputs, outputs = {value.name for value in model.graph.input}, set(output_names(model))
    names = [each.name for parts in (model.graph.initializer, model.graph.node) for each in parts]
    convolutions = [attributes_of(node) for node in model.graph.node if node.op_type == "Conv"]
    ultralytics = Input(resize="stretch" if metadata.get("head") == "RTDETRDecoder" else "letterbox")
    if metadata.get("author") == "Ultralytics" or {"stride", "names"} <= metadata.keys():
        return Convention("Ultralytics' convention", ultralytics, is_stated=True)
    if "paddle" in metadata["producer"].lower() or {"image", "scale_factor"} <= inputs:
        # Its mobile models all use ImageNet's mean. Of the others, PP-YOLOE+ and RT-DETR do not.
        is_mobile = any(each.get("group", 1) > 1 for each in convolutions)
        return Convention("PaddleDetection's convention", detr.IMAGENET, is_sure=is_mobile)
    if "orig_target_sizes" in inputs and outputs == {"labels", "boxes", "scores"}:
        # DEIMv2 uses ImageNet's mean where its backbone is a vision transformer.
        if any(map(_cuts_patches, convolutions)):
            return Convention("DEIMv2's convention", detr.IMAGENET, is_sure=False)
        return Convention("the convention of RT-DETR, D-FINE and DEIM", Input(resize="stretch"))
    if {"boxes", "confs"} <= producers(model).keys():
        return Convention("Darknet's convention", Input(resize="stretch"))
    if any(name.startswith(("head.obj_preds.", "/head/obj_preds.")) for name in names):
        return Convention("YOLOX's convention", yolox.INPUT)
    if any(_ULTRALYTICS_LAYER.search(name) for name in names):
        return Convention("Ultralytics' convention", ultralytics)
    return None


def _cuts_patches(convolution: Mapping[str, Any]) -> bool:
    return bool(min(convolution.get("strides") or [1]) >= _SMALLEST_PATCH)
