"""Scores [B, N, 1 + classes], background first, and boxes [B, N, 4]: offsets from priors, or decoded."""

import functools
from collections.abc import Mapping

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_server.arrays import Array
from boxcar_server.families.evidence import (
    LOW,
    are_decoded,
    are_logits,
    are_offsets,
    are_probabilities,
    box_layout,
    boxes_and_scores,
    sum_to_one,
)
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.head import PriorMap
from boxcar_server.spec.input import Input

VARIANCES = (0.1, 0.2)
NEEDS_PRIORS = (
    "Its boxes are offsets from priors, which the file does not hold. Write a boxcar.yaml that names it as "
    "`source` and lists them under `head.priors`, and build from that. "
    "Boxcar's repository has one in examples/ultraface.yaml."
)


def match(sample: Sample) -> Match | None:
    roles = boxes_and_scores(sample)
    if roles is None or sample.outputs[roles["boxes"]].ndim != 3:
        return None
    boxes, scores = sample.outputs[roles["boxes"]], sample.outputs[roles["scores"]]
    columns, layout = scores.shape[2], box_layout(boxes, sample)
    if columns > 1 and (are_logits(scores) or 0 < np.median(scores[..., 0]) < LOW):  # there is no background
        return None
    if not are_offsets(boxes) and not are_decoded(boxes, sample):
        return None
    background, activation = (0, "softmax") if columns > 1 else (-1, "sigmoid")
    head = {"background": background, "activation": "none" if are_probabilities(scores) else activation}
    if are_offsets(boxes) or (sample.head.priors and layout["box_format"] == "cxcywh"):
        fault = None if sample.head.priors else NEEDS_PRIORS
        return Match(roles, columns, head={**head, "variances": VARIANCES}, fault=fault)
    fault = "It decodes its own boxes. Leave `head.priors` out." if sample.head.priors else None
    return Match(roles, columns, likely=sum_to_one(scores), head={**head, **layout}, fault=fault)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    boxes, scores, maps = outputs["boxes"], outputs["scores"], spec.head.priors
    if not maps:
        return Head(boxes=boxes, scores=scores)
    count = sum(each.rows * each.columns * len(each.sizes) for each in maps)
    if count != boxes.shape[1]:
        raise InvalidInputError(
            f"`head.priors` lists {count} priors, and the model has {boxes.shape[1]}. List the maps and "
            "sizes that it was trained with, at this input size."
        )
    priors = _priors(maps, spec.input.height, spec.input.width, clip=bool(spec.head.clip_priors))
    centre, size = spec.head.variances or VARIANCES
    return Head(boxes=boxes, scores=scores, anchors_cxcywh=priors, variances=(centre, centre, size, size))


@functools.cache
def _priors(maps: tuple[PriorMap, ...], height: int, width: int, *, clip: bool) -> Array:
    levels = []
    for each in maps:
        y, x = np.indices((each.rows, each.columns)).reshape(2, -1, 1) + 0.5
        level = np.empty((len(x), len(each.sizes), 4))
        level[..., 0] = x * (each.stride or width / each.columns)
        level[..., 1] = y * (each.stride or height / each.rows)
        level[..., 2:] = [np.broadcast_to(size, 2) for size in each.sizes]
        levels.append(level.reshape(-1, 4))
    priors = np.concatenate(levels)
    return (np.minimum(priors, (width, height, width, height)) if clip else priors).astype(np.float32)


INPUT = Input(resize="stretch", mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))
FAMILY = Family(
    "ssd", "SSD and its descendants", match, read, INPUT, own_keys=("priors", "clip_priors", "variances")
)
