"""YOLOv8 cut before its decoding: for each level, four sides of 16 bins from the cell's centre, and scores.

YOLO26 and YOLOv6 have no bins, and give each side as one distance.
"""

from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import NO, has_stray_columns, medians
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import read_levels
from boxcar_server.families.rows import is_rotated
from boxcar_server.families.sides import YOLO_BINS, Sides, are_in_pixels, find_sides
from boxcar_server.families.tensor import Tensor, concatenate
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    found = find_sides(sample)
    if found is None or found.levels.per_cell != 1 or found.bins not in (1, YOLO_BINS) or is_rotated(sample):
        return None
    if has_stray_columns(found.roles["scores"].values, sample) or (extras := _extras(found, sample)) is None:
        return None
    if found.bins == 1 and are_in_pixels(found, sample):
        return None
    likely = found.bins == YOLO_BINS or sample.metadata.get("author") == "Ultralytics"
    condition = "if it measures sides from each cell's centre, as YOLO26 and YOLOv6 do"
    return found.levels.match(sample, found.roles | extras, likely=likely, condition=condition)


def _extras(found: Sides, sample: Sample) -> dict[str, Tensor] | None:
    """The roles of masks or keypoints. None if the rows hold anything else."""
    widths, prototypes = [part.shape[2] for part in found.others], found.levels.prototypes
    if prototypes:
        fits = widths == [prototypes.shape[1]]
        return {"coefficients": found.others[0], "prototypes": prototypes} if fits else None
    if len(widths) != 1 or found.bins == 1 or widths[0] % 3 or widths[0] < 6:
        return None if widths else {}
    points = found.others[0].reshape(-1, widths[0] // 3, 3)
    typical = medians(points.values[..., :2].reshape(points.shape[1], -1))
    if np.abs(typical).max() > -NO:  # Raw keypoints lie near their cell, in units of two strides.
        return None
    corners, strides = (each[:, None] for each in found.levels.cells(sample))
    decoded = [points.columns(0, 2) * (2 * strides) + corners, points.columns(2).sigmoid()]
    return {"keypoints": concatenate(decoded, axis=3).reshape(-1, widths[0])}


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0.5)


FAMILY = Family("yolov8-levels", "YOLOv8, 11 and 26 cut before decoding", match, read, own_keys=("strides",))
