"""Walks whose crossings and visits are known."""

from collections import Counter

import numpy as np
import pytest

from boxcar import InvalidInputError, Line, Tracker, Zone
from support.scenes import detections_of

GATE = Line("gate", (100, 400), (900, 400))
BAY = Zone("bay", [(300, 200), (700, 200), (700, 600), (300, 600)])


def events_of(*walks, seed=0, jitter=3, missed=0.1, dropped=0.3, hidden=(0, 0), fps=25, **places):
    """Each walk is a list of waypoints: time, x and y. Walk `n` has class `n % 3`."""
    random, tracker, events = np.random.default_rng(seed), Tracker(**places), []
    walks = [np.array(walk, float).T for walk in walks]
    for time_s in np.arange(0, max(times[-1] for times, _, _ in walks) + 4, 1 / fps):
        boxes, classes = [], []
        for number, (times, xs, ys) in enumerate(walks):
            is_there = times[0] <= time_s <= times[-1] and not hidden[0] < time_s < hidden[1]
            if is_there and random.random() >= missed:
                centre = np.interp(time_s, times, xs), np.interp(time_s, times, ys)
                boxes.append(np.tile(centre + random.normal(0, jitter, 2), 2) + np.array([-20, -50, 20, 50]))
                classes.append(number % 3)
        if random.random() >= dropped:
            tracker.update(detections_of(boxes, 0.8, classes), time_s)
            events += tracker.events
    return events


WALKS = {
    "down": ([(0, 500, 200), (4, 500, 600)], ["in"]),
    "up": ([(0, 500, 600), (4, 300, 200)], ["out"]),
    "there and back": ([(0, 500, 300), (2, 500, 500), (4, 500, 300)], ["in", "out"]),
    "waits on the line": ([(0, 500, 250), (2, 500, 400), (12, 500, 400), (14, 500, 550)], ["in"]),
    "turns on the line": ([(0, 500, 250), (2, 500, 400), (6, 500, 400), (8, 500, 250)], []),
    "along the line": ([(0, 150, 400), (8, 850, 400)], []),
    "past its end": ([(0, 960, 200), (4, 960, 600)], []),
    "round its end and back": ([(0, 960, 300), (2, 960, 500), (4, 800, 500), (6, 800, 300)], ["out"]),
    "vanishes just beyond": ([(0, 500, 250), (3, 500, 420), (3.5, 500, 420)], ["in"]),
    "runs": ([(0, 500, 50), (1, 500, 700)], ["in"]),
}


@pytest.mark.parametrize("name", WALKS)
def test_a_walk_gives_exactly_its_crossings(name):
    walk, directions = WALKS[name]
    for seed in range(5):
        assert [event.direction for event in events_of(walk, seed=seed, lines=[GATE])] == directions


@pytest.mark.parametrize("fps", [3, 25])
def test_a_crossing_that_nobody_saw_counts(fps):
    (event,) = events_of(WALKS["down"][0], hidden=(1.4, 2.6), lines=[GATE], fps=fps, dropped=0)
    assert (event.kind, event.name, event.track_id, event.label) == ("cross", "gate", 1, "car")
    assert 2.6 <= event.time_s < 3.1 and event.frame == round(event.time_s * fps)


@pytest.mark.parametrize("seed", range(4))
def test_a_crowd_is_counted_exactly_by_direction_and_class(seed):
    random, walks, expected = np.random.default_rng(seed), [], Counter()
    for number in range(30):
        start_s, (x1, x2), down = random.uniform(0, 25), random.uniform(150, 850, 2), random.random() < 0.5
        walks.append([(start_s, x1, 150 if down else 650), (start_s + 5, x2, 650 if down else 150)])
        expected[["car", "truck", "person"][number % 3], "in" if down else "out"] += 1
    events = events_of(*walks, seed=seed, lines=[GATE])
    assert Counter((event.label, event.direction) for event in events) == expected


def test_a_visit_has_one_entry_one_exit_and_its_time_inside():
    for seed in range(5):
        entry, leaving = events_of([(0, 100, 400), (8, 900, 400)], seed=seed, zones=[BAY])
        assert (entry.kind, entry.dwell_s, leaving.kind) == ("enter", None, "exit")
        assert entry.time_s == pytest.approx(2, abs=0.4) and leaving.dwell_s == pytest.approx(4, abs=0.4)


def test_jitter_on_an_edge_is_one_visit():
    walk = [(0, 150, 400), (2, 300, 400), (8, 300, 400), (10, 450, 400), (12, 300, 400), (18, 300, 400)]
    for seed in range(5):
        events = events_of([*walk, (20, 150, 400)], seed=seed, zones=[BAY])
        assert [event.kind for event in events] == ["enter", "exit"]


def test_a_parked_object_that_is_hidden_for_long_is_one_visit():
    walk = [(0, 100, 400), (3, 500, 400), (50, 500, 400), (53, 900, 400)]
    entry, leaving = events_of(walk, hidden=(25, 40), zones=[BAY], fps=10)
    assert entry.track_id == leaving.track_id and leaving.dwell_s == pytest.approx(50, abs=1)


def test_an_object_that_vanishes_inside_leaves_when_its_track_ends():
    _, leaving = events_of([(0, 100, 400), (4, 500, 400)], zones=[BAY])
    assert leaving.dwell_s == pytest.approx(2, abs=0.4) and leaving.time_s == pytest.approx(6, abs=0.4)


def test_a_hollow_zone_a_narrow_one_and_the_anchor():
    xs, ys = [200, 300, 300, 500, 500, 600, 600, 200], [100, 100, 600, 600, 100, 100, 700, 700]
    zones = [
        Zone("u", np.column_stack([xs, ys])),
        Zone("narrow", [(700, 0), (716, 0), (716, 700), (700, 700), (700, 0)]),
        Zone("feet", [(800, 430), (900, 430), (900, 500), (800, 500)], anchor="bottom"),
        Zone("middle", [(800, 430), (900, 430), (900, 500), (800, 500)]),
    ]
    events = events_of([(0, 100, 400), (12, 1000, 400)], zones=zones, dropped=0)
    assert [event.name for event in events] == ["u"] * 4 + ["narrow"] * 2 + ["feet"] * 2


def test_a_flicker_in_a_zone_is_no_visit():
    assert events_of([(1, 500, 400), (1.01, 500, 400)], zones=[BAY], missed=0, dropped=0) == []


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Line("a", (5, 5), (5, 5)), "two different points"),
        (lambda: Line("a", (1, 1, 2), (3, 4)), "pair"),
        (lambda: Line("a", (1, np.nan), (3, 4)), "finite"),
        (lambda: Line("a", ("1", "2"), (3, 4)), "finite"),
        (lambda: Line("a", (0.1, 0.5), (0.9, 0.5)), "not in fractions"),
        (lambda: Line("", (1, 2), (3, 4)), "name"),
        (lambda: Line("a", (1, 2), (3, 4), anchor="top"), "anchor"),
        (lambda: Zone("a", [(0, 0), (9, 9)]), "three or more"),
        (lambda: Zone("a", []), "three or more"),
        (lambda: Zone("a", [0, 0, 9, 9, 0, 9]), "pair"),
        (lambda: Zone("a", [(0, 0), (9, 0), (0, 9), (9, 9)]), "crosses itself"),
        (lambda: Zone("a", [(n, n * n) for n in range(1001)]), "limit is 1,000"),
        (lambda: Tracker(lines=[GATE, GATE]), "two lines are named 'gate'"),
        (lambda: Tracker(lines=[BAY]), "list of Line"),
    ],
)
def test_impossible_geometry_is_refused(make, words):
    with pytest.raises(InvalidInputError, match=words):
        make()
