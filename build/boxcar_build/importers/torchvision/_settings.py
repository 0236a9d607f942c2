"""An R-CNN's spec, read from its module. Keys that the user gave win."""

import math
from typing import Any

import torch

from boxcar import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.labels import label_columns
from boxcar_build.importers.torchvision._networks import (
    backbone_network,
    feature_maps,
    head_networks,
    pooled_maps,
)
from boxcar_build.importers.torchvision._refusals import FAMILY
from boxcar_server.spec import BACKBONE, BOX_HEAD, MASK_HEAD, Spec
from boxcar_server.spec.input import Input
from boxcar_server.spec.rcnn import PyramidLevel, Rcnn
from boxcar_server.spec.section import Section


def describe(module: Any, asked: Spec) -> tuple[Spec, tuple[Note, ...]]:
    canvas, heads = _input(module.transform, asked.input), module.roi_heads
    with torch.no_grad():
        maps = feature_maps(module.backbone, torch.zeros(1, 3, canvas.height, canvas.width))
    rcnn = _rcnn(module, maps, canvas)
    pooled = pooled_maps(maps, heads.box_roi_pool)[: len(rcnn.feature_scales)]
    limits = {"max_detections": heads.detections_per_img} | _given(asked.limits)
    networks = {
        BACKBONE: backbone_network(canvas, pooled, rcnn.levels),
        **head_networks(heads, pooled[0].shape[1], rcnn.proposals, limits["max_detections"]),
    }
    notes = [
        Note("warning", f"`head.{key}` is ignored: an R-CNN's heads are read from its module")
        for key in asked.head.model_dump(exclude_none=True)
    ]
    columns = networks[BOX_HEAD].outputs["class_logits"][-1]
    defaults = {"score_threshold": heads.score_thresh, "iou_threshold": heads.nms_thresh, "multi_label": True}
    found = {
        "family": FAMILY,
        "topology": "fused",
        "input": canvas,
        "rcnn": rcnn,
        "labels": label_columns(asked.labels, columns, background=0, notes=notes),
        "defaults": defaults | _given(asked.defaults),
        "limits": limits,
        "networks": networks,
    }
    if MASK_HEAD in networks:
        found["mask_size"] = _mask_size(networks[MASK_HEAD].outputs["mask_logits"][-1], asked)
    spec = Spec.model_validate(_given(asked) | found)
    return spec, (*_account(spec), *notes)


def _given(section: Section) -> dict[str, Any]:
    return section.model_dump(exclude_unset=True)


def _input(transform: Any, asked: Input) -> Input:
    given, step = _given(asked), transform.size_divisible
    mean = given.get("mean", [round(255 * float(value), 6) for value in transform.image_mean])
    max_size = given.get("max_size", transform.max_size)
    width, height = transform.fixed_size or (step * math.ceil(max_size / step),) * 2
    found = {
        "height": height,
        "width": width,
        "resize": "stretch" if transform.fixed_size else "torchvision",
        "min_size": transform.min_size[-1],
        "max_size": max_size,
        "mean": mean,
        "std": [round(255 * float(value), 6) for value in transform.image_std],
        "fill": mean,  # torchvision pads with zeros after it normalises
    }
    canvas = Input.model_validate(found | given)
    if canvas.height % step or canvas.width % step:
        raise InvalidInputError(
            f"this R-CNN needs a height and width that are multiples of {step}, "
            f"got {canvas.height} and {canvas.width}. Choose another size."
        )
    return canvas


def _rcnn(module: Any, maps: dict[str, torch.Tensor], canvas: Input) -> Rcnn:
    rpn, pool = module.rpn, module.roi_heads.box_roi_pool
    return Rcnn(
        levels=_levels(maps, rpn.anchor_generator.cell_anchors, canvas),
        candidates_per_level=rpn.pre_nms_top_n(),
        proposals=rpn.post_nms_top_n(),
        proposal_score_threshold=rpn.score_thresh,
        proposal_iou_threshold=rpn.nms_thresh,
        box_weights=module.roi_heads.box_coder.weights,
        feature_scales=_feature_scales(pooled_maps(maps, pool), canvas),
        sampling_ratio=pool.sampling_ratio,
        canonical_size=pool.canonical_scale,
        canonical_level=pool.canonical_level,
    )


def _levels(
    maps: dict[str, torch.Tensor], anchors: list[torch.Tensor], canvas: Input
) -> tuple[PyramidLevel, ...]:
    if len(maps) != len(anchors):
        raise InvalidInputError(
            f"the backbone gives {len(maps)} feature maps, but the anchor generator has {len(anchors)} "
            "levels. Give AnchorGenerator one tuple of sizes for each map."
        )
    sizes = [features.shape[-2:] for features in maps.values()]
    return tuple(
        PyramidLevel(
            height=height,
            width=width,
            stride_yx=(canvas.height // height, canvas.width // width),
            anchors_xyxy=tuple(map(tuple, cell.tolist())),
        )
        for (height, width), cell in zip(sizes, anchors, strict=True)
    )


def _feature_scales(pooled: list[torch.Tensor], canvas: Input) -> tuple[float, ...]:
    """torchvision's level rule has one level an octave, so it skips a last map that repeats a stride."""
    octaves = [round(math.log2(canvas.height / features.shape[-2])) for features in pooled]
    reached = list(range(octaves[0], octaves[-1] + 1)) if octaves else []
    if not reached or octaves[: len(reached)] != reached:
        raise InvalidInputError(
            "box_roi_pool.featmap_names must name maps of the backbone whose strides double from one to "
            f"the next, got the strides {[2**octave for octave in octaves]}. "
            "Name them from the finest on, with none left out, as the model was trained."
        )
    return tuple(2.0**-octave for octave in reached)


def _mask_size(side: int, asked: Spec) -> int:
    if "mask_size" in asked.model_fields_set and asked.mask_size != side:
        raise InvalidInputError(f"this R-CNN's masks are {side} cells a side. Leave mask_size out.")
    return side


def _account(spec: Spec) -> list[Note]:
    canvas = spec.input
    kind = "Mask R-CNN" if MASK_HEAD in spec.networks else "Faster R-CNN"
    notes = [
        Note("read", f"{kind} with {len(spec.labels) - 1} classes after the background"),
        Note("changed", f"every frame is padded to one canvas, {canvas.width} wide and {canvas.height} high"),
    ]
    if canvas.resize == "torchvision" and min(canvas.height, canvas.width) < canvas.max_size:
        text = f"torchvision's long side can reach {canvas.max_size}; frames that overflow the canvas shrink"
        notes.append(Note("changed", text))
    return notes
