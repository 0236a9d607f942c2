"""The parameters of a request that sets none."""

from boxcar_server.spec.section import Fraction, Section


class Defaults(Section):
    """For requests that do not set these parameters."""

    score_threshold: Fraction = 0.25
    iou_threshold: Fraction = 0.45
    class_agnostic: bool = False
    multi_label: bool = False
