"""For each level, class logits and four sides in pixels, measured from the cell's corner."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import nanodet
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import cell_anchors
from boxcar_server.families.levels import are_in_pixels, find_levels, read_levels
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    levels = find_levels(sample)
    if levels is None or levels.per_cell != 1 or levels.prototypes or len(levels.scores) != 1:
        return None
    if [part.shape[2] for part in levels.geometry] != [4] or not are_in_pixels(levels, sample):
        return None
    strides = cell_anchors(sample.height, sample.width, levels.strides, 0, 1)[:, 2:3]
    roles = {"boxes": levels.geometry[0] * (1 / strides), "scores": levels.scores[0]}
    likely = len(levels.strides) <= 4
    return levels.match(sample, roles, likely=likely, conventional=likely)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0)


INPUT = nanodet.INPUT.model_copy(update={"resize": "corner", "fill": (114, 114, 114)})
FAMILY = Family("rtmdet", "RTMDet", match, read, INPUT, own_keys=("strides",))
