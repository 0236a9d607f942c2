"""What a family must be told about a head."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from boxcar_server.encodings import Activation, BoxFormat
from boxcar_server.spec.section import Section


class PriorMap(Section):
    """The priors of one of an SSD's feature maps: row by row, and in each cell one of each size."""

    rows: Annotated[int, Field(ge=1, le=8192)]
    columns: Annotated[int, Field(ge=1, le=8192)]
    sizes: Annotated[tuple[PositiveFloat | tuple[PositiveFloat, PositiveFloat], ...], Field(min_length=1)]
    """In canvas pixels: the side of a square, or width and height."""
    stride: PositiveFloat | None = None
    """Pixels between cells. When absent, the cells divide the canvas evenly."""


class HeadOptions(Section):
    """What a family needs to know, and the shapes of a file cannot tell it."""

    output: str | None = None
    """The output to read, or several with commas between them, where a file has more than one head."""
    box_format: BoxFormat | None = None
    normalized: bool | None = None
    """Boxes are in 0..1 of the canvas, not in its pixels."""
    activation: Activation | None = None
    background: Annotated[int, Field(ge=-1)] | None = None
    """The score column that is no object; -1 for none."""
    suppress: bool | None = None
    """False for a model that was trained to need no NMS."""
    keypoints: PositiveInt | None = None
    rotated: bool | None = None
    """Each box has an angle."""
    strides: tuple[PositiveInt, ...] | None = None
    """Of the grids that the rows stand for. Empty for a YOLOX that decodes its own boxes."""
    anchors: tuple[PositiveFloat, ...] | None = None
    """Of an undecoded YOLOv5-face: each one's width and height in canvas pixels, the finest level first."""
    priors: tuple[PriorMap, ...] | None = None
    clip_priors: bool | None = None
    variances: tuple[PositiveFloat, PositiveFloat] | None = None
    """Of an SSD's centre offsets, and of its size offsets."""
