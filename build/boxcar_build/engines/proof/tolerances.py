"""How far an engine may stray from onnxruntime."""

from typing import NamedTuple


class Tolerance(NamedTuple):
    score: float
    box: float
    """How far a side or a keypoint may move, as a share of the box's size."""
    box_px: float
    """It may always move this many of the canvas's pixels."""
    mask: float
    """The mean difference of a mask's probabilities."""
    unmatched: float
    """The share of all rows that may have no match, each weighted by its squared score."""
    tensor: float
    """A whole output's root mean square error, over its own. This only catches nonsense."""


FLOAT = Tolerance(score=0.03, box=0.05, box_px=1.5, mask=0.04, unmatched=0.05, tensor=0.25)
"""For FP32 too, which TensorRT-RTX multiplies in TF32, with the ten bits that FP16 has."""
EIGHT_BITS = Tolerance(score=0.2, box=0.2, box_px=4, mask=0.15, unmatched=0.15, tensor=0.5)
