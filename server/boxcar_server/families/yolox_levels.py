"""YOLOX cut before it joins its levels: a map for each, or one each for boxes, objectness and scores."""

from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families import yolox
from boxcar_server.families.evidence import HIGH, are_logits, are_probabilities
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import find_levels, read_levels
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    levels = find_levels(sample)
    if levels is None or levels.per_cell != 1 or levels.prototypes or levels.came_joined:
        return None
    parts = levels.parts
    if len(parts) == 1:  # Without their sigmoid, these could as well be the three anchors of a YOLOv5.
        if not are_probabilities(parts[0].values[..., 4:]) or parts[0].shape[2] < 6:
            return None
        parts = [parts[0].columns(0, 4), parts[0].columns(4, 5), parts[0].columns(5)]
    boxes = [part for part in parts if part.shape[2] == 4 and _are_cell_offsets(part.values[0])]
    if len(parts) != 3 or len(boxes) != 1:
        return None
    objectness, scores = (part for part in parts if part not in boxes)
    objectness = objectness.sigmoid() if are_logits(objectness.values) else objectness
    if objectness.shape[2] != 1 or not are_probabilities(objectness.values):
        return None
    roles = {"boxes": boxes[0], "objectness": objectness, "scores": scores}
    return levels.match(sample, roles) if np.median(objectness.values) < HIGH else None


def _are_cell_offsets(boxes: Array) -> bool:
    """Centres fall on either side of the cell's corner, and the logarithms of sizes are mostly positive."""
    return yolox.are_undecoded(boxes) and bool(np.median(boxes[:, 2:]) > 0)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0, distances=False)


FAMILY = Family("yolox-levels", "YOLOX cut before decoding", match, read, yolox.INPUT, own_keys=("strides",))
