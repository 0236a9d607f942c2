"""[B, A, classes + 4 * bins]: NanoDet's head with a fourth level, measured from the cell's corner."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import nanodet
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import read_levels
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    if (found := nanodet.find_bins(sample)) is None or nanodet.is_paddles(sample):
        return None
    levels, condition = found.levels, "if it measures sides from each cell's corner"
    # PicoDet has four levels too, and another activation.
    likely = len(levels.strides) == 4 and found.bins in nanodet.USUAL_BINS and "LeakyRelu" in sample.operators
    return levels.match(sample, found.roles, likely=likely, condition=condition)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0)


INPUT = nanodet.INPUT.model_copy(update={"resize": "stretch"})
FAMILY = Family("nanodet-plus", "NanoDet-Plus", match, read, INPUT, own_keys=("strides",))
