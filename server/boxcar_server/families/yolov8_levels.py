"""YOLOv8 cut before its decoding: for each level, four sides of 16 bins from the cell's centre, and scores.

YOLO26 has no bins, and gives each side as one distance.
"""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_logits, are_offsets, are_probabilities
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import Levels, are_in_pixels, count_bins, find_levels, read_levels
from boxcar_server.families.rows import is_rotated
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec

SIDES = 4 * 16


def match(sample: Sample) -> Match | None:
    levels = find_levels(sample)
    if levels is None or levels.per_cell != 1 or is_rotated(sample):
        return None
    levels = levels if levels.scores else _split(levels)
    geometry, roles = levels.geometry, {}
    if levels.prototypes:
        fitting = [part for part in geometry if part.shape[2] == levels.prototypes.shape[1]]
        roles = {"coefficients": fitting[0], "prototypes": levels.prototypes} if len(fitting) == 1 else {}
        geometry = [part for part in geometry if part not in roles.values()]
    if len(levels.scores) != 1 or [part.shape[2] for part in geometry] not in ([SIDES], [4]):
        return None
    roles |= {"boxes": geometry[0], "scores": levels.scores[0]}
    if geometry[0].shape[2] == SIDES:
        return levels.match(sample, roles, conventional=True) if count_bins(geometry[0]) else None
    if are_offsets(geometry[0].values) or are_in_pixels(levels, sample):
        return None
    likely = sample.metadata.get("author") == "Ultralytics"
    return levels.match(sample, roles, likely=likely, condition="if it is a YOLO26")


def _split(levels: Levels) -> Levels:
    """Before the decoding, Ultralytics joins each level's sides and scores in one tensor."""
    joined = levels.parts[-1]
    scores = joined.columns(SIDES)
    if not (are_logits(scores.values) or are_probabilities(scores.values)):
        return levels
    return levels._replace(parts=[*levels.parts[:-1], joined.columns(0, SIDES), scores])


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0.5)


FAMILY = Family("yolov8-levels", "YOLOv8, 11 and 26 cut before decoding", match, read, own_keys=("strides",))
