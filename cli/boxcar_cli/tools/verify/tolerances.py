"""How far two results may be apart and still count as the same."""

from dataclasses import dataclass, replace

from boxcar_server.spec import Precision

PIXEL_LEVELS = 0.51
"""Of 255. FP16 rounds a pixel by an eighth of a level at most, and a wrong resize moves it by whole ones."""


@dataclass(frozen=True)
class Tolerance:
    score: float
    box_iou: float
    box_px: float
    """Two boxes are one if they overlap by `box_iou`, or no side is more than this many pixels away."""
    iou_edge: float
    """How near the IoU threshold an overlap must be for rounding to decide it."""
    mask: float
    """The mean difference of a mask's probabilities."""
    tensor: float
    """The root mean square difference, over that of the reference."""
    outliers: float
    """The share of all boxes that may be further apart than this."""


EXACT = Tolerance(score=1e-3, box_iou=0.998, box_px=0.1, iou_edge=1e-3, mask=0.004, tensor=1e-3, outliers=0)
"""For FP32 networks, and in any precision for operators, which compute in FP32."""
SAME_OBJECT = replace(EXACT, score=1, box_iou=0.5)
"""Not the same box, but two attempts at one."""
_HALF = Tolerance(score=0.04, box_iou=0.9, box_px=1.5, iou_edge=0.03, mask=0.04, tensor=0.05, outliers=0.05)
_EIGHT_BIT = Tolerance(score=0.2, box_iou=0.7, box_px=4, iou_edge=0.1, mask=0.15, tensor=0.4, outliers=0.15)

TOLERANCES: dict[Precision, Tolerance] = {"fp32": EXACT, "fp16": _HALF, "int8": _EIGHT_BIT, "fp8": _EIGHT_BIT}
