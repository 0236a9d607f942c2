"""For each level, scores and four sides as bins, measured from the cell's centre."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import read_levels
from boxcar_server.families.sides import YOLO_BINS, Sides, find_sides
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input

USUAL_BINS = (8, 11)
INPUT = Input(channels="bgr", mean=(103.53, 116.28, 123.675), std=(57.375, 57.12, 58.395), fill=(0, 0, 0))
EFFICIENTNET_LITE = {"mean": (127, 127, 127), "std": (128, 128, 128)}


def find_bins(sample: Sample) -> Sides | None:
    """Scores and bins, and nothing else. YOLOv8's number of bins is left to its family."""
    found = find_sides(sample)
    if found is None or found.levels.per_cell != 1 or found.levels.prototypes or found.others:
        return None
    return None if found.bins in (1, YOLO_BINS) else found


def is_paddles(sample: Sample) -> bool:
    return "paddle" in sample.metadata.get("producer", "").lower()


def match(sample: Sample) -> Match | None:
    if (found := find_bins(sample)) is None or is_paddles(sample):
        return None
    # Of NanoDet's backbones, only EfficientNet-Lite has ReLU6, 5x5 kernels and another normalisation.
    lite = "Clip" in sample.operators and not sample.operators & {"LeakyRelu", "HardSigmoid", "Div"}
    likely = len(found.levels.strides) == 3 and found.bins in USUAL_BINS and (lite or 5 not in sample.kernels)
    canvas, condition = EFFICIENTNET_LITE if lite else {}, "if it measures sides from each cell's centre"
    return found.levels.match(sample, found.roles, likely=likely, input=canvas, condition=condition)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0.5)


FAMILY = Family("nanodet", "NanoDet", match, read, INPUT, own_keys=("strides",))
