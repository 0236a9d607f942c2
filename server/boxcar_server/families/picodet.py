"""NanoDet's head with four levels, as PaddleDetection exports it without post-processing."""

from boxcar_server.families import nanodet
from boxcar_server.families.detr import IMAGENET
from boxcar_server.families.family import Family, Match, Sample


def match(sample: Sample) -> Match | None:
    if (found := nanodet.find_bins(sample)) is None:
        return None
    levels, operators = found.levels, sample.operators
    # ONNX spells hard swish in several ways.
    hard_swish = bool(operators & {"HardSwish", "HardSigmoid", "Clip"}) and "LeakyRelu" not in operators
    own_layout = len(levels.strides) == 4 and len(levels.parts) == 2 and not levels.came_joined
    likely = found.bins == 8 and (nanodet.is_paddles(sample) or (own_layout and hard_swish))
    return levels.match(sample, found.roles, likely=likely, condition="if PaddleDetection trained it")


FAMILY = Family("picodet", "PP-PicoDet", match, nanodet.read, IMAGENET, own_keys=("strides",))
