"""Why a box is in one result and not in the other."""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from boxcar import Detections
from boxcar_cli.tools.verify.matching import alike, apart_px, nearest, overlap, pair_up, same_place
from boxcar_cli.tools.verify.tolerances import SAME_OBJECT, Tolerance
from boxcar_server.ops.nms import iou


class Verdict(enum.Enum):
    SCORE_EDGE = "on the score edge"
    IOU_EDGE = "on the IoU edge"
    CAP = "cut by a cap"
    WRONG = "really wrong"


@dataclass(frozen=True)
class Unmatched:
    box: Detections
    missing: bool
    """The reference has it and the server does not; else the reverse."""
    verdict: Verdict
    reason: str

    def __str__(self) -> str:
        corners = ", ".join(f"{side:.1f}" for side in self.box.boxes_xyxy[0])
        what = f"{'missing' if self.missing else 'extra'} {self.box.labels[0]} {self.box.scores[0]:.3f}"
        return f"{what} at [{corners}] is {self.verdict.value}: {self.reason}"


@dataclass(frozen=True)
class Grounds:
    """What is known of how the reference chose its boxes, and of the server's caps."""

    pool: Detections
    """Its candidates of every class, down to the tolerance under the threshold, not cut to the frame."""
    tolerance: Tolerance
    score_threshold: float
    iou_threshold: float | None
    """None where nothing is suppressed."""
    class_agnostic: bool
    cap_score: float | None = None
    """The last score that got through a cap, if one is known to have been hit."""
    cap: str = ""
    class_thresholds: Mapping[int, float] = dataclasses.field(default_factory=dict)


class Comparison:
    def __init__(self, expected: Detections, got: Detections, grounds: Grounds) -> None:
        self.expected, self.got, self._grounds = expected, got, grounds
        self.pairs = pair_up(expected, got, grounds.tolerance)
        height, width = expected.size_hw
        inside = grounds.pool.boxes_xyxy.clip(0, np.array([width, height] * 2, np.float32))
        self._pool = dataclasses.replace(grounds.pool, boxes_xyxy=inside)
        lone_expected = ~np.isin(np.arange(len(expected)), list(self.pairs))
        lone_got = ~np.isin(np.arange(len(got)), list(self.pairs.values()))
        self.unmatched = [
            *(self._explain(box, True, got[lone_got], got[~lone_got]) for box in expected[lone_expected]),
            *(
                self._explain(box, False, expected[lone_expected], expected[~lone_expected])
                for box in got[lone_got]
            ),
        ]

    def _explain(self, box: Detections, missing: bool, lone: Detections, paired: Detections) -> Unmatched:
        """`lone` and `paired` are the boxes of the other result."""
        verdict, reason = (
            self._by_score(box, missing, lone)
            or self._by_overlap(box, missing, lone, paired)
            or self._by_cap(box)
            or (Verdict.WRONG, _changed(box, missing, lone) or self._unexplained(box, missing, paired))
        )
        return Unmatched(box, missing, verdict, reason)

    def _by_score(self, box: Detections, missing: bool, lone: Detections) -> tuple[Verdict, str] | None:
        tolerance = self._grounds.tolerance
        threshold = self._grounds.class_thresholds.get(int(box.class_ids[0]), self._grounds.score_threshold)
        there = same_place(box, lone, tolerance)
        if (there & (lone.class_ids == box.class_ids)).any() or self._before_nms(box) is None:
            return Verdict.WRONG, _changed(box, missing, lone) or "the reference has no such candidate"
        if abs(box.scores[0] - threshold) <= tolerance.score:
            return Verdict.SCORE_EDGE, f"the threshold is {threshold:g}"
        for rival in lone[there & (np.abs(lone.scores - box.scores) <= tolerance.score)]:
            if self._before_nms(rival) is not None:
                return Verdict.SCORE_EDGE, f"as {rival.labels[0]}, it scores {rival.scores[0]:.3f}"
        return None

    def _by_overlap(
        self, box: Detections, missing: bool, lone: Detections, paired: Detections
    ) -> tuple[Verdict, str] | None:
        """A rival that both results keep must be on the edge. One that only the other keeps need not be."""
        threshold, edge = self._grounds.iou_threshold, self._grounds.tolerance.iou_edge
        if threshold is None:
            return None
        if box.boxes_cxcywha is not None:  # A rotated box suppresses others even if it is not kept itself.
            paired = self._pool
        if overlaps := [each for each in self._overlaps(box, paired) if abs(each - threshold) <= edge]:
            return (
                Verdict.IOU_EDGE,
                f"it overlaps a better box by {overlaps[0]:.3f}, and {threshold:g} decides",
            )
        if overlaps := [each for each in self._overlaps(box, lone) if each > threshold - edge]:
            kept = f"the {_other(missing)} keeps, in its place, a box that overlaps it by {overlaps[0]:.3f}"
            return Verdict.IOU_EDGE, kept
        return None

    def _by_cap(self, box: Detections) -> tuple[Verdict, str] | None:
        last = self._grounds.cap_score
        if last is None or box.scores[0] > last + self._grounds.tolerance.score:
            return None
        return Verdict.CAP, self._grounds.cap

    def _unexplained(self, box: Detections, missing: bool, paired: Detections) -> str:
        threshold, most = self._grounds.iou_threshold, max(self._overlaps(box, paired), default=0)
        if threshold is None or not most:
            return f"no threshold or cap accounts for the {_other(missing)} leaving it out"
        return f"it overlaps a better box by {most:.3f}, and the reference suppresses above {threshold:g}"

    def _overlaps(self, box: Detections, others: Detections) -> list[float]:
        """Its IoU, as NMS saw it, with each box that could have suppressed it."""
        grounds = self._grounds
        rivals = others.scores >= box.scores - grounds.tolerance.score
        rivals &= grounds.class_agnostic | (others.class_ids == box.class_ids)
        rivals &= iou(box.boxes_xyxy, others.boxes_xyxy) > 0
        whole, found = self._before_nms(box), map(self._before_nms, others[rivals])
        return [float(overlap(whole, each)[0]) for each in found if whole and each]

    def _before_nms(self, box: Detections) -> Detections | None:
        """The reference's candidate that this box is."""
        row = nearest(box, self._pool, alike(box, self._pool, self._grounds.tolerance))
        return None if row is None else self._grounds.pool[row]


def _changed(box: Detections, missing: bool, lone: Detections) -> str:
    """What the other result makes of the same object, if it has it."""
    same_object = (lone.class_ids == box.class_ids) & same_place(box, lone, SAME_OBJECT)
    if (row := nearest(box, lone, same_object)) is None:
        return ""
    return f"the {_other(missing)} scores it {lone.scores[row]:.3f}, {apart_px(box, lone)[row]:.1f} px away"


def _other(missing: bool) -> str:
    return "server" if missing else "reference"
