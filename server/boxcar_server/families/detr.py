"""Logits [B, Q, classes + 1], softmax with "no object" last, and centres and sizes [B, Q, 4] in 0..1."""

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families import decoded
from boxcar_server.families.evidence import are_offsets, are_probabilities, boxes_and_scores
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_on_grids
from boxcar_server.spec.input import Input

QUERIES = {"box_format": "cxcywh", "normalized": True, "suppress": False}
IMAGENET = Input(resize="stretch", mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
MODEL_TYPES = {
    **dict.fromkeys(("detr", "yolos", "table-transformer"), "detr"),
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine"), "rtdetr"),
    **dict.fromkeys(("deformable_detr", "conditional_detr", "dab-detr", "lw_detr", "rf_detr"), "rfdetr"),
}
"""The family of each architecture, by its name in `transformers`."""


def stated_family(sample: Sample) -> str | None:
    """What the config.json beside a Hugging Face export says, if there is one."""
    return MODEL_TYPES.get(sample.metadata.get("model_type", ""))


def find_queries(sample: Sample) -> tuple[dict[str, str], Array] | None:
    """The roles of a transformer's outputs, and its logits, (Q, columns)."""
    roles = boxes_and_scores(sample)
    if roles is None:
        return None
    boxes, logits = sample.outputs[roles["boxes"]], sample.outputs[roles["scores"]]
    if boxes.shape[1] > 1000 and are_on_grids(boxes.shape[1], sample):
        return None
    if boxes.ndim != 3 or are_offsets(boxes) or np.median(boxes) > 1.5 or are_probabilities(logits):
        return None
    return roles, logits[0]


def has_no_object_column(logits: Array) -> bool:
    """On noise it wins nearly every query, and confidently, as no class of a sigmoid head does."""
    return bool(np.mean(logits[:, -1] > logits[:, :-1].max(axis=1, initial=0)) > 0.5)


def match(sample: Sample) -> Match | None:
    if (found := find_queries(sample)) is None:
        return None
    roles, logits = found
    columns = logits.shape[1]
    head = {**QUERIES, "activation": "softmax", "background": columns - 1}
    stated = stated_family(sample)
    likely = stated == "detr" if stated else has_no_object_column(logits)
    return Match(roles, columns, likely, head, conventional=likely)


FAMILY = Family("detr", "DETR and YOLOS", match, decoded.read, IMAGENET)
