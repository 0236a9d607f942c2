"""Boxes [B, N, 4] or [B, N, classes, 4] beside scores [B, N, classes]: what an NMS operator takes."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_offsets, are_scores, box_layout, boxes_and_scores, sum_to_one
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    roles = boxes_and_scores(sample)
    if roles is None:
        return None
    boxes, scores = sample.outputs[roles["boxes"]], sample.outputs[roles["scores"]]
    if are_offsets(boxes) or not are_scores(scores, sample):
        return None
    like_yolov4 = boxes.shape[2:] == (1, 4) and box_layout(boxes, sample)["normalized"]
    return describe(sample, roles, likely=not like_yolov4 and not sum_to_one(scores))


def describe(sample: Sample, roles: Mapping[str, str], *, likely: bool = True) -> Match:
    """For outputs whose roles are known, as those of a graph that was cut before its NMS are."""
    boxes = sample.outputs[roles["boxes"]]
    layout = box_layout(boxes[:, :, 0] if boxes.ndim == 4 else boxes, sample)
    resize = "stretch" if layout["normalized"] else "letterbox"
    return Match(roles, sample.outputs[roles["scores"]].shape[2], likely, layout, {"resize": resize})


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    boxes = outputs["boxes"]
    return Head(
        boxes=boxes[:, :, 0] if boxes.shape[2:] == (1, 4) else boxes,
        scores=outputs["scores"],
        objectness=outputs.get("objectness"),
        coefficients=outputs.get("coefficients"),
        prototypes=outputs.get("prototypes"),
        keypoints=outputs.get("keypoints"),
    )


FAMILY = Family("decoded", "boxes and scores, ready for NMS", match, read)
