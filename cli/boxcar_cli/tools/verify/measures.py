"""From two tensors, or two lists of boxes, to a check."""

import math
from collections.abc import Mapping

import numpy as np

from boxcar import Detections
from boxcar_cli.tools.verify.explaining import Comparison, Verdict
from boxcar_cli.tools.verify.matching import apart_px
from boxcar_cli.tools.verify.results import Check
from boxcar_cli.tools.verify.tolerances import Tolerance
from boxcar_server.arrays import Array

_SURE = 0.5
"""The confidence above which a keypoint's place means something."""


def check_tensors(pairs: Mapping[str, tuple[Array, Array]], tolerance: Tolerance) -> Check:
    """Each pair is the reference's tensor and the server's."""
    errors = {name: _relative_error(*pair) for name, pair in pairs.items()}
    faults = (
        f"{name} is off by {error:.2g} of its size, where {tolerance.tensor:g} is allowed"
        if math.isfinite(error)
        else f"{name} holds NaN or infinity where the reference has numbers, as when FP16 overflows"
        for name, error in errors.items()
        if error > tolerance.tensor
    )
    return Check({"of a tensor's size": max(errors.values())} if errors else {}, tuple(faults))


def _relative_error(expected: Array, got: Array) -> float:
    known = np.isfinite(expected)
    expected, got = expected[known].astype(np.float64), got[known].astype(np.float64)
    if not np.isfinite(got).all():
        return math.inf
    return float(np.linalg.norm(expected - got)) / max(float(np.linalg.norm(expected)), 1e-6)


def check_boxes(comparison: Comparison, tolerance: Tolerance, *, masks: bool = True) -> Check:
    """A cap is a fault only where it leaves the server with fewer boxes than the reference."""
    expected, got = _paired(comparison)
    largest, outliers = {}, [str(each) for each in comparison.unmatched if each.verdict is Verdict.WRONG]
    if len(got):
        largest["in score"] = float(np.abs(expected.scores - got.scores).max())
        largest["px"] = float(apart_px(expected, got).max())
    of_masks = check_masks(comparison, tolerance) if masks else Check()
    for check in (_check_keypoints(expected, got, tolerance), of_masks):
        largest |= check.largest
        outliers += check.outliers
    cut = [str(each) for each in comparison.unmatched if each.verdict is Verdict.CAP and each.missing]
    boxes = len(comparison.expected) + len(comparison.got)
    return Check(
        largest,
        faults=tuple(cut) if len(comparison.got) < len(comparison.expected) else (),
        boxes=boxes,
        unmatched=tuple(comparison.unmatched),
        outliers=tuple(outliers),
        allowance=boxes * tolerance.outliers,
    )


def check_masks(comparison: Comparison, tolerance: Tolerance) -> Check:
    expected, got = _paired(comparison)
    if expected.box_masks is None or not len(expected):
        return Check()
    if got.box_masks is None or got.box_masks.shape != expected.box_masks.shape:
        return Check(outliers=("the server does not give this model's masks",) * len(got))
    errors = np.abs(expected.box_masks / 255 - got.box_masks / 255).mean(axis=(1, 2))
    outliers = (
        f"the mask of {_named(expected, row)} is off by {errors[row]:.2g} in mean probability"
        for row in np.flatnonzero(errors > tolerance.mask)
    )
    return Check({"in mask probability": float(errors.max())}, outliers=tuple(outliers))


def _check_keypoints(expected: Detections, got: Detections, tolerance: Tolerance) -> Check:
    """A point may move as far as a side of its box may."""
    if expected.keypoints is None or not len(expected):
        return Check()
    if got.keypoints is None or got.keypoints.shape != expected.keypoints.shape:
        return Check(outliers=("the server does not give this model's keypoints",) * len(got))
    differences = np.abs(expected.keypoints - got.keypoints)
    errors = (differences[..., :2].max(axis=2) * (expected.keypoints[..., 2] > _SURE)).max(axis=1)
    sides = (expected.boxes_xyxy[:, 2:] - expected.boxes_xyxy[:, :2]).max(axis=1)
    near = errors <= np.maximum(tolerance.box_px, sides * (1 - tolerance.box_iou))
    outliers = (
        f"the keypoints of {_named(expected, row)} differ, by up to {errors[row]:.1f} px"
        for row in np.flatnonzero(~(near & (differences[..., 2].mean(axis=1) <= tolerance.score)))
    )
    return Check({"px in keypoints": float(errors.max())}, outliers=tuple(outliers))


def _paired(comparison: Comparison) -> tuple[Detections, Detections]:
    rows = np.array(list(comparison.pairs.items()), int).reshape(-1, 2)
    return comparison.expected[rows[:, 0]], comparison.got[rows[:, 1]]


def _named(boxes: Detections, row: int) -> str:
    return f"{boxes.labels[row]} {boxes.scores[row]:.3f}"
