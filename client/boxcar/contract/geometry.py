"""Which part of a frame is looked at, and where that lands on the network's canvas."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError

Resize = Literal["letterbox", "corner", "stretch", "torchvision"]


class Region(NamedTuple):
    """A part of a frame, in whole pixels. The pixels at `x2` and `y2` are outside it."""

    x1: int
    y1: int
    x2: int
    y2: int

    @property
    def size_hw(self) -> tuple[int, int]:
        return self.y2 - self.y1, self.x2 - self.x1

    def within(self, height: int, width: int) -> "Region":
        """Return the part that lies in a frame of this size, which must not be empty."""
        inside = Region(max(self.x1, 0), max(self.y1, 0), min(self.x2, width), min(self.y2, height))
        if min(inside.size_hw) < 1:
            raise InvalidInputError(f"roi {tuple(self)} lies outside the frame, which is {width}x{height}")
        return inside

    def clip(self, boxes_xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        return boxes_xyxy.clip(np.array(self[:2] * 2, np.float32), np.array(self[2:] * 2, np.float32))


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
