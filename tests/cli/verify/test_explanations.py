import dataclasses

import numpy as np
import pytest

from boxcar import Detections
from boxcar_cli.tools.verify.explaining import Comparison, Grounds, Verdict
from boxcar_cli.tools.verify.matching import agreement
from boxcar_cli.tools.verify.measures import check_boxes
from boxcar_cli.tools.verify.results import StageResult
from boxcar_cli.tools.verify.tolerances import TOLERANCES

FP16 = TOLERANCES["fp16"]


def boxes(*rows):
    """Each row is the left side of a 100x100 box, its score, and its class if that is not 0."""
    rows = np.array([(*row, 0)[:3] for row in rows], np.float32).reshape(-1, 3)
    classes = rows[:, 2].astype(np.int32)
    return Detections(
        boxes_xyxy=rows[:, :1] * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 100, 100]),
        scores=rows[:, 1],
        class_ids=classes,
        labels=np.array(["cat", "dog"], object)[classes],
        size_hw=(100, 20_000),
    )


def compare(expected, got, also=(), **grounds):
    """`also` are the candidates that the reference had and did not keep."""
    usual = Grounds(boxes(*expected, *also), FP16, 0.25, iou_threshold=0.45, class_agnostic=False)
    return Comparison(boxes(*expected), boxes(*got), dataclasses.replace(usual, **grounds))


# Boxes 10, 37, 39 and 70 pixels apart overlap by 0.818, 0.460, 0.439 and 0.176.
CASES = {
    "nothing": ([], [], [], []),
    "rounding": ([(0, 0.9)], [(1, 0.89)], [], []),
    "just over the threshold": ([(0, 0.26)], [], [], [Verdict.SCORE_EDGE]),
    "just under the threshold": ([], [(0, 0.26)], [(0, 0.24)], [Verdict.SCORE_EDGE]),
    "a low score from nowhere": ([], [(0, 0.26)], [], [Verdict.WRONG]),
    "two classes tie": ([(0, 0.6, 0)], [(0, 0.6, 1)], [(0, 0.59, 1)], [Verdict.SCORE_EDGE] * 2),
    "classes are mixed up": ([(0, 0.6, 0)], [(0, 0.6, 1)], [], [Verdict.WRONG] * 2),
    "suppressed by a hair": ([(0, 0.9), (39, 0.6)], [(0, 0.9)], [], [Verdict.IOU_EDGE]),
    "spared by a hair": ([(0, 0.9)], [(0, 0.9), (37, 0.6)], [(37, 0.6)], [Verdict.IOU_EDGE]),
    "suppressed from afar": ([(0, 0.9), (70, 0.6)], [(0, 0.9)], [], [Verdict.WRONG]),
    "not suppressed at all": ([(0, 0.9)], [(0, 0.9), (10, 0.6)], [(10, 0.6)], [Verdict.WRONG]),
    "another class cannot suppress": ([(0, 0.9), (39, 0.6, 1)], [(0, 0.9)], [], [Verdict.WRONG]),
    "rivals change places": ([(0, 0.8)], [(10, 0.8)], [(10, 0.79)], [Verdict.IOU_EDGE] * 2),
    "a box has moved": ([(0, 0.8)], [(10, 0.8)], [], [Verdict.WRONG] * 2),
    "a score has moved": ([(0, 0.8)], [(0, 0.6)], [], [Verdict.WRONG] * 2),
    "one box cannot match two": ([(0, 0.8)], [(0, 0.8), (0, 0.8)], [], [Verdict.WRONG]),
}


@pytest.mark.parametrize(("expected", "got", "also", "verdicts"), CASES.values(), ids=CASES)
def test_each_unmatched_box_gets_its_reason(expected, got, also, verdicts):
    assert [each.verdict for each in compare(expected, got, also).unmatched] == verdicts


def test_only_boxes_under_a_cap_are_put_down_to_it():
    comparison = compare([(0, 0.9), (200, 0.7), (400, 0.5)], [(200, 0.7)], cap_score=0.7)
    assert [each.verdict for each in comparison.unmatched] == [Verdict.WRONG, Verdict.CAP]


def test_overlap_is_judged_before_boxes_are_cut_to_the_frame():
    whole = boxes((-39, 0.9), (0, 0.6))
    cut = dataclasses.replace(whole, boxes_xyxy=whole.boxes_xyxy.clip(min=0))
    (unmatched,) = Comparison(cut, cut[:1], Grounds(whole, FP16, 0.25, 0.45, False)).unmatched
    assert unmatched.verdict is Verdict.IOU_EDGE


@pytest.mark.parametrize(("count", "status"), [(3, "differs"), (40, "agrees")])
def test_fp16_may_lose_one_box_in_many_but_not_one_in_few(count, status):
    expected = [(200 * row, 0.9) for row in range(count)]
    assert (
        StageResult("head", [("frame", check_boxes(compare(expected, expected[1:]), FP16))]).status == status
    )


def test_keypoints_that_move_are_a_difference():
    points = np.float32([[[50, 50, 0.9]]])
    expected, got = (
        dataclasses.replace(boxes((0, 0.9)), keypoints=points + np.float32([x, 0, 0])) for x in (0, 30)
    )
    check = check_boxes(Comparison(expected, got, Grounds(expected, FP16, 0.25, 0.45, False)), FP16)
    assert check.outliers == ("the keypoints of cat 0.900 differ, by up to 30.0 px",)


def test_agreement_is_the_share_of_boxes_with_a_partner():
    reference = [boxes((0, 0.9), (200, 0.8)), boxes(), boxes((0, 0.9))]
    other = [boxes((10, 0.4)), boxes(), boxes((0, 0.9, 1))]
    assert agreement(reference, other) == pytest.approx(2 / 5)
    assert agreement(reference, reference) == agreement([boxes()], [boxes()]) == 1


def test_a_class_is_on_the_edge_of_its_own_threshold():
    comparison = compare([(0, 0.61, 1), (500, 0.61, 0)], [], class_thresholds={1: 0.6})
    assert [each.verdict for each in comparison.unmatched] == [Verdict.SCORE_EDGE, Verdict.WRONG]
