"""For each level, a score, four sides and perhaps landmarks, measured from the cell's corner."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import find_levels, read_levels
from boxcar_server.families.sides import are_in_pixels, find_sides
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input


def match(sample: Sample) -> Match | None:
    levels = find_levels(sample)
    if levels is None or levels.prototypes:
        return None
    if levels.per_cell == 1 and [part.shape[2] for part in levels.parts] in ([2, 8], [2, 8, 20]):
        # These are maps, in which a cell's two rows lie side by side.
        halves = [part.reshape(2 * part.shape[1], -1) for part in levels.parts]
        levels = levels._replace(per_cell=2, parts=halves)
    found = find_sides(sample, levels)
    if found is None or found.bins != 1 or [part.shape[2] for part in found.others] not in ([], [10]):
        return None
    # The face models have two rows a cell, and the person model has five levels.
    likely = levels.per_cell == 2 or (len(levels.strides) == 5 and found.roles["scores"].shape[2] == 1)
    if are_in_pixels(found, sample) or not (likely or found.others):
        return None
    roles = found.roles | ({"landmarks": found.others[0]} if found.others else {})
    return levels.match(sample, roles, likely=likely, condition="if it measures from each cell's corner")


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0)


INPUT = Input(resize="corner", mean=(127.5, 127.5, 127.5), std=(128, 128, 128), fill=(0, 0, 0))
FAMILY = Family("scrfd", "InsightFace's SCRFD", match, read, INPUT, own_keys=("strides",))
