"""Tiles and their merging, with a perfect detector that sees only its own window."""

import itertools

import numpy as np
import pytest

from boxcar import Detections, InvalidInputError
from boxcar.analytics import merging
from boxcar.analytics.merging import merge
from boxcar.analytics.tiles import windows_of
from boxcar.contract import rotated
from boxcar.contract.geometry import Region
from support.scenes import ious

WHOLE = Region(0, 0, 500, 300)


def rows(boxes, class_ids=0, **columns):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    class_ids = np.broadcast_to(class_ids, len(boxes)).astype(np.int32)
    scores = np.full(len(boxes), 0.9, np.float32)
    labels = class_ids.astype(str).astype(object)
    return Detections(
        boxes_xyxy=boxes, scores=scores, class_ids=class_ids, labels=labels, size_hw=(300, 500), **columns
    )


def seen_in(window, boxes):
    boxes = window.clip(np.array(boxes, np.float32))
    return rows(boxes[(boxes[:, 2:] - boxes[:, :2] > 3).all(axis=1)])


def test_tiles_cover_every_pixel_with_at_least_the_overlap():
    random = np.random.default_rng(0)
    for _ in range(200):
        left, top, width, height, side = random.integers([0, 0, 1, 1, 40], [50, 50, 400, 400, 200]).tolist()
        whole, overlap = Region(left, top, left + width, top + height), random.choice([0, 0.2, 0.5])
        first, *tiles = windows_of(whole, side, overlap)
        assert first == whole and bool(tiles) == (max(width, height) > side)
        for low, high in ((0, 2), (1, 3)) if tiles else ():
            spans = sorted({(tile[low], tile[high]) for tile in tiles})
            assert (spans[0][0], spans[-1][1]) == (whole[low], whole[high])
            assert all(one[1] - other[0] >= overlap * side for one, other in itertools.pairwise(spans))
    with pytest.raises(InvalidInputError, match="limit is 4,096"):
        windows_of(Region(0, 0, 9000, 9000), 64, 0.2)


@pytest.mark.parametrize("overlap", [0, 0.2, 0.6])
@pytest.mark.parametrize("whole_sees", [False, True])
def test_each_object_comes_once_and_whole_wherever_the_seams_fall(overlap, whole_sees, monkeypatch):
    monkeypatch.setattr(merging, "PAIRS_AT_ONCE", 50)
    random, windows = np.random.default_rng(0), windows_of(WHOLE, 100, overlap)
    for _ in range(15):
        cell = random.choice([50, 100, 150])
        corners = np.array(list(itertools.product(range(0, 501 - cell, cell), range(0, 301 - cell, cell))))
        shares = random.uniform([0.12, 0.12, 0.6, 0.6], [0.4, 0.4, 0.88, 0.88], (len(corners), 4))
        truth = WHOLE.clip(np.tile(corners, 2) + shares * cell + random.integers(0, 25))
        parts = [seen_in(window, truth) for window in windows]
        found = merge([parts[0] if whole_sees else rows([]), *parts[1:]], windows, class_agnostic=False)
        assert len(found) == len(truth)
        assert abs(truth[ious(truth, found.boxes_xyxy).argmax(axis=0)] - found.boxes_xyxy).max() < 3.1


def test_objects_inside_or_on_one_another_stay_apart():
    truth, windows = (
        [[50, 20, 450, 280], [100, 100, 130, 160], [112, 100, 142, 160]],
        windows_of(WHOLE, 200, 0.3),
    )
    parts = [seen_in(WHOLE, truth[:1]), *(seen_in(window, truth) for window in windows[1:])]
    assert sorted(merge(parts, windows, class_agnostic=False).boxes_xyxy.tolist()) == truth


@pytest.mark.parametrize(("class_agnostic", "count"), [(False, 2), (True, 1)])
def test_classes_merge_only_when_asked_to(class_agnostic, count):
    parts = [rows([10, 10, 50, 50], 0), rows([11, 10, 50, 50], 1)]
    assert len(merge(parts, [WHOLE, Region(0, 0, 300, 300)], class_agnostic=class_agnostic)) == count


HALVES = [WHOLE, Region(0, 0, 270, 300), Region(230, 0, 500, 300)]


def test_pieces_give_one_mask_and_each_keypoint_from_the_piece_that_saw_it():
    y, x = np.mgrid[:300, :500] + 0.5

    def is_inside(x, y):
        return ((x - 250) / 150) ** 2 + ((y - 150) / 50) ** 2 < 1

    def piece(left, right, keypoints):
        cells = (np.arange(56) + 0.5) / 56
        mask = is_inside(left + cells * (right - left), 100 + cells[:, None] * 100) * np.uint8(255)
        return rows([left, 100, right, 200], box_masks=mask[None], keypoints=np.float32([keypoints]))

    left = piece(100, 270, [(110, 150, 0.9), (270, 0, 0.1)])
    right = piece(230, 400, [(230, 0, 0.2), (390, 150, 0.8)])
    found = merge([left[:0], left, right], HALVES, class_agnostic=False)
    assert found.boxes_xyxy.tolist() == [[100, 100, 400, 200]]
    assert found.keypoints[0, :, :2].tolist() == [[110, 150], [390, 150]]
    mask, truth = found.full_masks()[0], is_inside(x, y)
    assert (mask & truth).sum() / (mask | truth).sum() > 0.95


def test_ships_side_by_side_across_a_seam_stay_two_and_become_whole():
    def ships(start, stop):
        """The stretch of each that lies between two distances along its keel."""
        along, across = np.array([1, 1]) / 2**0.5, np.array([-1, 1]) / 2**0.5
        centres = [np.array([250, 150]) + along * (start + stop) / 2 + across * offset for offset in (-8, 8)]
        boxes = np.float32([[*centre, stop - start, 12, np.pi / 4] for centre in centres])
        return rows(rotated.upright(boxes), boxes_cxcywha=boxes)

    found = merge([ships(0, 1)[:0], ships(-120, 36), ships(-36, 120)], HALVES, class_agnostic=False)
    found = found[np.argsort(found.boxes_cxcywha[:, 1])]
    assert found.boxes_cxcywha == pytest.approx(ships(-120, 120).boxes_cxcywha, abs=0.01)
    assert found.boxes_xyxy == pytest.approx(ships(-120, 120).boxes_xyxy, abs=0.01)
    moored = merge([ships(-10, 10)[:1], ships(-10, 10)[1:], ships(-10, 10)], HALVES, class_agnostic=False)
    assert len(moored) == 2
