"""For each level, class logits and four sides, measured from the cell's corner.

MMDetection gives the sides in pixels, and MMYOLO in strides.
"""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import nanodet
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import read_levels
from boxcar_server.families.sides import are_in_pixels, find_sides
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    found = find_sides(sample)
    if found is None or found.bins != 1 or found.others or found.levels.prototypes:
        return None
    levels, roles, in_pixels = found.levels, found.roles, are_in_pixels(found, sample)
    if levels.per_cell != 1 or sample.metadata.get("author") == "Ultralytics":
        return None
    if in_pixels:
        roles = {**roles, "boxes": roles["boxes"] * (1 / levels.cells(sample)[1][:, :1])}
    # Its backbone is known by its 5x5 kernels and the hard sigmoid of its channel attention.
    is_cspnext = 5 in sample.kernels and {"HardSigmoid", "GlobalAveragePool", "Sigmoid"} <= sample.operators
    likely = len(levels.strides) <= 4 and (in_pixels or is_cspnext)
    return levels.match(
        sample, roles, likely=likely, condition="if it measures sides from each cell's corner"
    )


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0)


INPUT = nanodet.INPUT.model_copy(update={"resize": "corner", "fill": (114, 114, 114)})
FAMILY = Family("rtmdet", "RTMDet", match, read, INPUT, own_keys=("strides",))
