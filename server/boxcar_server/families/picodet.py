"""NanoDet's head with four levels, as PaddleDetection exports it without post-processing."""

from boxcar_server.families import nanodet
from boxcar_server.families.detr import IMAGENET
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.levels import count_bins


def match(sample: Sample) -> Match | None:
    if (found := nanodet.find_scores_and_bins(sample)) is None:
        return None
    levels, roles = found
    # NanoDet-Plus has four levels too, but no hard swish, which ONNX spells in several ways.
    hard_swish = bool(sample.operators & {"HardSwish", "HardSigmoid", "Clip"})
    own_layout = len(levels.strides) == 4 and len(levels.parts) == 2 and hard_swish
    likely = count_bins(roles["boxes"]) == 8 and (nanodet.is_paddles(sample) or own_layout)
    return levels.match(sample, roles, likely=likely, conventional=likely)


FAMILY = Family("picodet", "PP-PicoDet", match, nanodet.read, IMAGENET, own_keys=("strides",))
