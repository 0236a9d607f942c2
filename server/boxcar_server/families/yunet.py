"""For each level, a class score, an objectness, a box coded as YOLOX's, and five landmarks."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_probabilities
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import find_levels, read_levels
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input


def match(sample: Sample) -> Match | None:
    levels = find_levels(sample)
    if levels is None or levels.per_cell != 1 or [part.shape[2] for part in levels.parts] != [1, 1, 4, 10]:
        return None
    *factors, boxes, landmarks = levels.parts
    first, second = (each if are_probabilities(each.values) else each.sigmoid() for each in factors)
    roles = {"boxes": boxes, "scores": first.sqrt() * second.sqrt(), "landmarks": landmarks}
    return levels.match(sample, roles)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0, distances=False)


INPUT = Input(resize="corner", channels="bgr", std=(1, 1, 1), fill=(0, 0, 0))
FAMILY = Family("yunet", "YuNet, from 2023 on", match, read, INPUT, own_keys=("strides",))
