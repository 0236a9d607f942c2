"""[B, A, classes + 4 * bins]: NanoDet's head with a fourth level, measured from the cell's corner."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import nanodet
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import read_levels
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    if (found := nanodet.find_scores_and_bins(sample)) is None or nanodet.is_paddles(sample):
        return None
    levels, roles = found
    likely = len(levels.strides) == 4 and len(levels.parts) == 1
    return levels.match(sample, roles, likely=likely, conventional=likely)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0)


INPUT = nanodet.INPUT.model_copy(update={"resize": "stretch"})
FAMILY = Family("nanodet-plus", "NanoDet-Plus", match, read, INPUT, own_keys=("strides",))
