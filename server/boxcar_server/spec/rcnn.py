"""The settings of a two-stage detector."""

from pydantic import PositiveFloat, PositiveInt

from boxcar_server.spec.section import Fraction, Section


class PyramidLevel(Section):
    height: PositiveInt
    width: PositiveInt
    stride_yx: tuple[PositiveInt, PositiveInt]
    anchors_xyxy: tuple[tuple[float, float, float, float], ...]
    """Those of the first cell."""


class Rcnn(Section):
    """The settings of a two-stage detector, read from its module when it is exported."""

    levels: tuple[PyramidLevel, ...]
    candidates_per_level: PositiveInt
    proposals: PositiveInt
    proposal_score_threshold: Fraction
    proposal_iou_threshold: Fraction
    box_weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    feature_scales: tuple[PositiveFloat, ...]
    """For each map that RoIAlign reads, finest first."""
    sampling_ratio: int
    canonical_size: PositiveFloat = 224
    canonical_level: int = 4
