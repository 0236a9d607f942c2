"""Ids through missed frames, occlusion, weak boxes and changing labels."""

import numpy as np
import pytest

from boxcar import InvalidInputError, Tracker
from support.scenes import SETTINGS, Shot, detections_of, idf1, recorded, simulate


def box(x, y=300, width=40, height=100):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def ids(tracker, time_s, *boxes, **columns):
    return tracker.update(detections_of(boxes, **columns), time_s).track_ids.tolist()


def score(shots):
    tracker = Tracker()
    found = [
        tracker.update(detections_of(s.boxes, s.scores, s.class_ids, s.size_hw), s.time_s) for s in shots
    ]
    return idf1(shots, [(each.boxes_xyxy, each.track_ids) for each in found])


def test_people_on_a_real_campus_keep_their_ids(data):
    assert score(recorded(data / "tracks/TUD-Campus")) >= 0.72


@pytest.mark.parametrize("scene", SETTINGS)
def test_simulated_objects_keep_their_ids(scene):
    """benchmarks/tracking.py sets these scenes' scores beside other trackers'."""
    floor = {"sport": 0.55, "poor detector": 0.65}.get(scene, 0.8)
    assert score(simulate(SETTINGS[scene], seed=100)) >= floor


def test_the_score_of_identities_is_right_for_a_swap_halfway():
    shots = [Shot(0, None, None, None, np.array([box(100), box(300)]), np.arange(2))] * 10
    swapped = [(shot.true_boxes, np.roll([1, 2], number // 5)) for number, shot in enumerate(shots)]
    assert idf1(shots, swapped) == 0.5
    assert idf1(shots, swapped[:1] * 10) == 1


def test_rows_stay_as_they_are_and_a_newcomer_gets_its_id_when_seen_again():
    tracker, found = Tracker(), detections_of([box(100), box(500)], [0.9, 0.1])
    tracked = tracker.update(found, time_s=0.04)
    assert found.track_ids is None and tracked.track_ids.tolist() == [1, -1]
    assert np.array_equal(tracked.boxes_xyxy, found.boxes_xyxy)
    assert ids(tracker, 0.08, box(800), box(100)) == [-1, 1]
    assert ids(tracker, 0.12, box(800), box(100)) == [2, 1]
    assert ids(tracker, 0.16) == []


@pytest.mark.parametrize(("gap_s", "kept"), [(0.1, True), (1.5, True), (2.5, False)])
def test_an_id_lasts_through_a_short_occlusion(gap_s, kept):
    tracker = Tracker()
    for time_s in np.arange(0, 1.2 + gap_s, 0.04):
        seen = ids(tracker, time_s, *([] if 1 < time_s < 1 + gap_s else [box(100 + 150 * time_s)]))
    assert seen == [1 if kept else 2]


def test_times_tell_a_runner_from_the_one_behind_after_frames_are_dropped():
    tracker = Tracker()
    for time_s in [*np.arange(0, 1, 0.04), 1.46]:  # The second has moved to where the first one was.
        seen = ids(tracker, time_s, box(200 + 200 * time_s), box(100 + 200 * time_s))
    assert seen == [1, 2]


@pytest.mark.parametrize("fps", [1, 2, 5, 240])
@pytest.mark.parametrize("scale", [0.1, 1, 20])
def test_neither_the_rate_nor_the_size_matters(fps, scale):
    tracker = Tracker()
    seen = [ids(tracker, n / fps, np.multiply(box(100 + 60 * n / fps), scale)) for n in range(12)]
    assert seen == [[1]] * 12


def test_a_ball_that_moves_its_own_width_in_a_frame_is_followed():
    tracker = Tracker()
    assert {ids(tracker, n / 30, box(20 * n, 300, 20, 20))[0] for n in range(30)} == {1}


def test_a_car_that_the_frames_edge_cuts_down_to_nothing_is_one_track():
    tracker = Tracker()
    tops = np.arange(100, -280, -35)
    assert {ids(tracker, n / 12.5, [300, max(top, 0), 450, top + 300])[0] for n, top in enumerate(tops)} == {
        1
    }


def test_weak_boxes_continue_a_track_and_start_none():
    tracker = Tracker()
    ids(tracker, 0, box(100))
    for time_s in np.arange(0.1, 5, 0.1):
        assert ids(tracker, time_s, box(100 + 50 * time_s), box(900), scores=0.15) == [1, -1]


def test_a_car_that_is_at_times_a_truck_or_both_is_one_track():
    tracker, seen = Tracker(), set()
    for number in range(60):
        classes = [[0], [1], [0, 1], [1, 0]][number // 4 % 4]
        boxes = [box(100 + 5 * number + extra, 300, 120, 60) for extra in range(len(classes))]
        seen.add(tuple(sorted(ids(tracker, number / 30, *boxes, class_ids=classes))))
    assert seen == {(1,), (-1, 1)}


def test_rows_that_are_no_boxes_harm_no_track():
    tracker = Tracker()
    for number in range(3):
        rows = [np.nan] * 4, [5, 5, 5, 5], [9, 9, 1, 1], [0, 0, np.inf, 9], box(100)
        assert ids(tracker, 1.7e9 + number // 2, *rows) == [-1, -1, -1, -1, 1]


def test_lost_tracks_are_forgotten():
    tracker, random = Tracker(), np.random.default_rng(0)
    for _ in range(600):
        tracker.update(detections_of([box(*random.uniform(0, 9000, 2)) for _ in range(3)]))
    assert len(tracker._tracks) < 15


@pytest.mark.parametrize(("time_s", "words"), [(0.5, "went back"), (np.nan, "finite"), ("2", "finite")])
def test_an_impossible_time_is_refused_and_changes_nothing(time_s, words):
    tracker = Tracker()
    ids(tracker, 1, box(100))
    with pytest.raises(InvalidInputError, match=words):
        ids(tracker, time_s, box(100))
    assert ids(tracker, 1.1, box(100)) == [1]
