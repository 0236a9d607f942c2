"""For each level, scores and four sides as bins, measured from the cell's centre."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import Levels, count_bins, find_levels, read_levels
from boxcar_server.families.rows import leading_probabilities
from boxcar_server.families.tensor import Tensor
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input

USUAL_BINS = (8, 11)
INPUT = Input(channels="bgr", mean=(103.53, 116.28, 123.675), std=(57.375, 57.12, 58.395), fill=(0, 0, 0))
EFFICIENTNET_LITE = {"mean": (127, 127, 127), "std": (128, 128, 128)}


def find_scores_and_bins(sample: Sample) -> tuple[Levels, dict[str, Tensor]] | None:
    """The two come apart, or in one tensor with the scores first. YOLOv8's 16 bins are left to its family."""
    levels = find_levels(sample)
    if levels is None or levels.per_cell != 1 or levels.prototypes:
        return None
    if len(levels.parts) == 1 and (classes := leading_probabilities(levels.parts[0].values[0])):
        scores, sides = levels.parts[0].columns(0, classes), levels.parts[0].columns(classes)
    elif len(levels.scores) == 1 == len(levels.geometry):
        scores, sides = levels.scores[0], levels.geometry[0]
    else:
        return None
    return (levels, {"boxes": sides, "scores": scores}) if count_bins(sides) not in (0, 16) else None


def is_paddles(sample: Sample) -> bool:
    return "paddle" in sample.metadata.get("producer", "").lower()


def match(sample: Sample) -> Match | None:
    if (found := find_scores_and_bins(sample)) is None:
        return None
    levels, roles = found
    likely = len(levels.strides) == 3 and count_bins(roles["boxes"]) in USUAL_BINS and not is_paddles(sample)
    # Of NanoDet's own backbones, only EfficientNet-Lite uses ReLU6, and only it has another normalisation.
    canvas = EFFICIENTNET_LITE if "Clip" in sample.operators and "LeakyRelu" not in sample.operators else {}
    return levels.match(sample, roles, likely=likely, input=canvas, conventional=likely)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    return read_levels(outputs, spec, offset=0.5)


FAMILY = Family("nanodet", "NanoDet", match, read, INPUT, own_keys=("strides",))
