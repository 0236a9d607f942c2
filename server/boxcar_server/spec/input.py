"""How a frame becomes the pixels that the network sees."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from boxcar.contract.geometry import Canvas, Resize
from boxcar_server.spec.section import Section

PREPROCESSING = ("resize", "channels", "mean", "std")
"""The keys of `input` that a family assumes."""
PREPROCESSING_KEYS = frozenset(f"input.{key}" for key in PREPROCESSING)


class Input(Section):
    """The network sees (pixel - mean) / std, with pixels in 0..255 and all three in its channel order."""

    height: Annotated[int, Field(ge=1, le=8192)] = 640
    width: Annotated[int, Field(ge=1, le=8192)] = 640
    resize: Resize = "letterbox"
    min_size: PositiveInt = 800
    max_size: PositiveInt = 1333
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (255, 255, 255)
    fill: tuple[float, float, float] = (114, 114, 114)

    @property
    def canvas(self) -> Canvas:
        return Canvas(self.height, self.width, self.resize, self.min_size, self.max_size)
