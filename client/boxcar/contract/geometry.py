"""Where a frame lands on the network's canvas."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Resize = Literal["letterbox", "corner", "stretch", "torchvision"]


class Placement(NamedTuple):
    """The resized frame's size and corner, in canvas pixels."""

    height: int
    width: int
    top: int
    left: int


@dataclass(frozen=True)
class Canvas:
    """The network's input size and the rule that fits a frame into it.

    letterbox    keeps the aspect ratio, centred, with the odd pixel at the bottom or right
    corner       keeps the aspect ratio, rounds sides down, pads the bottom and right
    stretch      fills the canvas
    torchvision  as corner, but the short side aims at `min_size` and the long one stays within
                 `max_size`. It interpolates in floating point; the others round as OpenCV does
    """

    height: int
    width: int
    resize: Resize = "letterbox"
    min_size: int = 800
    max_size: int = 1333

    def place(self, height: int, width: int) -> Placement:
        """Fit a frame of this size. Boxes are mapped back through this very placement."""
        if self.resize == "stretch":
            return Placement(self.height, self.width, 0, 0)
        scale = min(self.height / height, self.width / width)
        if self.resize == "letterbox":
            rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
            return Placement(rows, columns, (self.height - rows) // 2, (self.width - columns) // 2)
        if self.resize == "torchvision":
            scale = min(scale, self.min_size / min(height, width), self.max_size / max(height, width))
        return Placement(max(1, math.floor(height * scale)), max(1, math.floor(width * scale)), 0, 0)
