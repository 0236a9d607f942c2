"""Boxes [B, N, 4] or [B, N, classes, 4] beside scores [B, N, classes]: what an NMS operator takes."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import (
    HIGH,
    activation_for,
    are_class_ids,
    are_decoded,
    are_offsets,
    are_probabilities,
    are_scores,
    beside,
    box_layout,
    boxes_and_scores,
    sum_to_one,
    too_few_labels,
)
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_on_grids
from boxcar_server.families.rows import count_keypoints
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    roles = boxes_and_scores(sample)
    if roles is None:
        return None
    boxes, scores = sample.outputs[roles["boxes"]], sample.outputs[roles["scores"]]
    if are_offsets(boxes) or not are_scores(scores, sample) or not are_decoded(boxes, sample):
        return None
    normalized = box_layout(boxes, sample)["normalized"]
    like_yolov4 = boxes.shape[2:] == (1, 4) and normalized
    like_queries = normalized and not are_probabilities(scores) and not are_on_grids(boxes.shape[1], sample)
    likely = not (like_yolov4 or like_queries or sum_to_one(scores))
    found = describe(sample, roles | _companions(sample, roles), likely=likely)
    return dataclasses.replace(found, head={**found.head, **activation_for(scores)})


def _companions(sample: Sample, roles: Mapping[str, str]) -> dict[str, str]:
    """The roles of further outputs with the same rows."""
    scores, maps = (
        sample.outputs[roles["scores"]],
        [each for each in sample.of_rank(4) if each != roles["boxes"]],
    )
    found: dict[str, str] = {}
    for name in beside(roles["boxes"], sample, roles["scores"]):
        values = sample.outputs[name][0]
        if len(maps) == 1 and values.shape[1] == sample.outputs[maps[0]].shape[1]:
            found |= {"coefficients": name, "prototypes": maps[0]}
        elif count_keypoints(values):
            found["keypoints"] = name
        elif values.shape[1] == 1 == scores.shape[2] and are_class_ids(values):
            found["class_ids"] = name
        elif values.shape[1] == 1 and _is_objectness(sample, name, roles["scores"]):
            found["objectness"] = name
    return found


def _is_objectness(sample: Sample, name: str, scores: str) -> bool:
    """It is low on noise, and neither part of the scores already nor the best of them."""
    values = sample.outputs[name]
    related = scores in sample.feeds.get(name, ()) or name in sample.feeds.get(scores, ())
    low = are_probabilities(values) and np.median(values) < HIGH and not are_class_ids(values)
    return bool(low and not related and not np.allclose(values[..., 0], sample.outputs[scores].max(axis=2)))


def describe(sample: Sample, roles: Mapping[str, str], *, likely: bool = True) -> Match:
    """For outputs whose roles are known, as those of a graph that was cut before its NMS are."""
    boxes = sample.outputs[roles["boxes"]]
    layout = box_layout(boxes[:, :, 0] if boxes.ndim == 4 else boxes, sample)
    canvas = {"resize": "stretch" if layout["normalized"] else "letterbox"}
    if "class_ids" in roles:
        fault = too_few_labels(sample.outputs[roles["class_ids"]], sample)
        return Match(roles, None, likely, layout, canvas, fault)
    return Match(roles, sample.outputs[roles["scores"]].shape[2], likely, layout, canvas)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    boxes = outputs["boxes"]
    return Head(
        boxes=boxes[:, :, 0] if boxes.shape[2:] == (1, 4) else boxes,
        scores=outputs["scores"],
        objectness=outputs.get("objectness"),
        class_ids=outputs.get("class_ids"),
        coefficients=outputs.get("coefficients"),
        prototypes=outputs.get("prototypes"),
        keypoints=outputs.get("keypoints"),
    )


FAMILY = Family("decoded", "boxes and scores, ready for NMS", match, read)
