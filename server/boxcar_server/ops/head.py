"""A detector's raw outputs, described so that one set of operators reads them all."""

import math
from dataclasses import dataclass

from boxcar_server.arrays import Array
from boxcar_server.encodings import Activation, BoxFormat


@dataclass(frozen=True)
class Head:
    """Views of the outputs for B frames and A rows: FP16 or FP32, with any strides. Make no copies."""

    boxes: Array
    """(B, A, 4), or (B, A, C, 4) where each class has its own box. With `distances`, (B, A, 4 * bins)."""
    scores: Array
    """(B, A, C). With `class_ids`, (B, A, 1)."""
    box_format: BoxFormat = "cxcywh"
    box_scale_xy: tuple[float, float] = (1.0, 1.0)
    """Turns decoded boxes into canvas pixels."""
    anchors_cxcywh: Array | None = None
    """(A, 4), which a family gives on the host. A box (x, y, w, h) then has its centre at
    anchor centre + (x, y) * variance * anchor size, and the size exp((w, h) * variance) * anchor size."""
    distances: bool = False
    """A box is instead how far its left, top, right and bottom lie from its anchor's centre, in anchor
    sizes. With several bins, each is the mean of 0, 1, 2, ... under a softmax of its bins."""
    proposals_xyxy: Array | None = None
    """(B, A, 4) float32: anchors that differ from frame to frame."""
    row_counts: Array | None = None
    """(B,) int32, where only each frame's first rows are real."""
    variances: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    max_log_size: float = math.inf
    activation: Activation = "none"
    objectness: Array | None = None
    """(B, A, 1), multiplied into each score."""
    background: int = -1
    """A score column that takes part in softmax but is never detected; -1 for none."""
    class_ids: Array | None = None
    """(B, A, 1), where a row names its class."""
    suppress: bool = True
    """False for a model that was trained to need no NMS."""
    coefficients: Array | None = None
    """(B, A, P), weights of the prototypes."""
    prototypes: Array | None = None
    """(B, P, h, w), covering the whole canvas."""
    keypoints: Array | None = None
    """(B, A, 3 * points): x and y in canvas pixels, and confidence."""
    landmarks: Array | None = None
    """(B, A, 2 * points): keypoints as x and y from the anchor's centre, in anchor sizes."""
    angles: Array | None = None
    """(B, A, 1): each box is turned about its centre by this many radians, clockwise on screen."""

    @property
    def point_count(self) -> int:
        if self.landmarks is not None:
            return int(self.landmarks.shape[2] // 2)
        return 0 if self.keypoints is None else int(self.keypoints.shape[2] // 3)
