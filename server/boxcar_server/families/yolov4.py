"""Boxes [B, N, 1, 4] as corners in 0..1, and scores [B, N, classes] that include objectness."""

from boxcar_server.families import decoded
from boxcar_server.families.evidence import activation_for, are_scores, box_layout, boxes_and_scores
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.spec.input import Input


def match(sample: Sample) -> Match | None:
    roles = boxes_and_scores(sample)
    if roles is None:
        return None
    boxes, scores = sample.outputs[roles["boxes"]], sample.outputs[roles["scores"]]
    if boxes.shape[2:] != (1, 4) or not are_scores(scores, sample):
        return None
    layout = box_layout(boxes, sample)
    return Match(roles, scores.shape[2], likely=layout["normalized"], head=layout | activation_for(scores))


FAMILY = Family("yolov4", "YOLOv4, v4-tiny and v4-csp", match, decoded.read, Input(resize="stretch"))
