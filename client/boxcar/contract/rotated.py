"""Rotated boxes. The last axis is centre x, centre y, width, height and angle, clockwise in radians."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
_CORNER_SIGNS = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def corners(boxes_cxcywha: Floats) -> NDArray[np.float32]:
    """Return (..., 4, 2), clockwise from the corner that is at the top left before the box is turned."""
    boxes = boxes_cxcywha.astype(np.float64)[..., None, :]
    along, across = np.moveaxis(_CORNER_SIGNS * boxes[..., 2:4], -1, 0)
    cos, sin = np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    turned = np.stack([along * cos - across * sin, along * sin + across * cos], axis=-1)
    return np.asarray(boxes[..., :2] + turned, np.float32)


def upright(boxes_cxcywha: Floats) -> NDArray[np.float32]:
    """Return the xyxy box around each."""
    points = corners(boxes_cxcywha)
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def moved(boxes_cxcywha: Floats, scale_xy: ArrayLike, offset_xy: ArrayLike) -> NDArray[np.float32]:
    """Scale the picture that the boxes lie in, and then shift it.

    Unequal scales would shear a box. It stays a rectangle, with the same long axis and area.
    """
    x, y, width, height, angle = np.moveaxis(boxes_cxcywha.astype(np.float64), -1, 0)
    (scale_x, scale_y), (offset_x, offset_y) = np.asarray(scale_xy), np.asarray(offset_xy)
    wide, cos, sin = width >= height, np.cos(angle), np.sin(angle)
    axis_x, axis_y = np.where(wide, cos, -sin), np.where(wide, sin, cos)
    along = np.hypot(axis_x * scale_x, axis_y * scale_y)
    across = scale_x * scale_y / along
    turn = np.arctan2(axis_x * axis_y * (scale_y - scale_x), axis_x**2 * scale_x + axis_y**2 * scale_y)
    sizes = width * np.where(wide, along, across), height * np.where(wide, across, along)
    centre = x * scale_x + offset_x, y * scale_y + offset_y
    return np.asarray(np.stack([*centre, *sizes, angle + turn], axis=-1), np.float32)


def prob_iou(first_cxcywha: Floats, second_cxcywha: Floats) -> Floats:
    """Return ProbIoU for boxes that broadcast against each other. A box with no area overlaps nothing.

    It is one minus the Hellinger distance between two Gaussians that have the boxes' moments.
    """
    squared = squared_affinity(gaussians(first_cxcywha), gaussians(second_cxcywha))
    return np.asarray(1 - np.sqrt(1 - np.sqrt(np.nan_to_num(squared).clip(0, 1))))


def gaussians(boxes_cxcywha: Floats) -> NDArray[np.float32]:
    """Return (..., 7): the centre, the variances along and across, their geometric mean, cosine and sine."""
    x, y, width, height, angle = np.moveaxis(boxes_cxcywha.astype(np.float32), -1, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = width * width / 12, height * height / 12, width * height / 12
        direction = np.cos(angle.astype(np.float64)), np.sin(angle.astype(np.float64))
    return np.asarray(np.stack([x, y, *moments, *direction], axis=-1), np.float32)


def squared_affinity(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the square of the Bhattacharyya coefficient of two `gaussians`, which is 1 for equal ones.

    Every sum has positive terms only, so FP32 is enough even for boxes that are thin and turned.
    """
    x1, y1, along1, across1, mean1, cos1, sin1 = np.moveaxis(first, -1, 0)
    x2, y2, along2, across2, mean2, cos2, sin2 = np.moveaxis(second, -1, 0)
    with np.errstate(all="ignore"):
        dx, dy, cos, sin = x1 - x2, y1 - y2, cos1 * cos2 + sin1 * sin2, sin1 * cos2 - cos1 * sin2
        determinant = (
            (mean1 * mean1 + mean2 * mean2)
            + (along1 * across2 + along2 * across1) * (cos * cos)
            + (along1 * along2 + across1 * across2) * (sin * sin)
        )
        spread1 = across1 * np.square(dx * cos1 + dy * sin1) + along1 * np.square(dy * cos1 - dx * sin1)
        spread2 = across2 * np.square(dx * cos2 + dy * sin2) + along2 * np.square(dy * cos2 - dx * sin2)
        exponent = -(spread1 + spread2) / (determinant + determinant)
        nearness = np.exp(exponent.astype(np.float64)).astype(np.float32)
        return np.asarray(mean1 * mean2 * np.float32(4) / determinant * nearness)
