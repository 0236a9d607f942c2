"""Ids that follow objects from frame to frame."""

import importlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from boxcar.analytics.matching import Sighting, overlaps, pairs, sightings
from boxcar.analytics.motion import Motion
from boxcar.analytics.places import Change, Line, LineVisit, Zone, ZoneVisit, checked_places
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.extras import require
from boxcar.results.detections import Detections
from boxcar.results.events import Event

USUAL_FPS = 30.0
"""The rate of frames that have no times."""
LONGEST_PARKED_S = 60.0
PROOF, MOST_SIGHTINGS = 1.2, 5
"""A track gets its id once its scores add up to this, or it has been seen this often."""
CROWDED_PROOF, CROWDED_IOU = 2.5, 0.1
"""A box that appears on a tracked object is often a part of it, or of two, and must last longer."""
TWIN_IOU = 0.6
"""A box that overlaps a tracked one this much is the same object under a second label."""
EDGE = 0.01
"""A box is cut by an edge of the frame that is within this share of the frame's height."""
FEWEST_MISSES = 2
"""No track ends before it has missed this many frames, however far apart they are."""
UNPROVEN_COST = 3.5
MISSED_COST = 1.5
TURN_COST = 3.0
OTHER_LABEL_COST, STRANGER_COST = 2.0, 5.0
"""The second is for a label that was steady, and would have changed while its object was out of sight."""
VOTE_MEMORY = 0.95
_NUMBER = float, Real


class Track:
    __slots__ = ("changes", "class_id", "doubt", "id", "misses", "motion", "sightings", "visits", "votes")

    def __init__(self, motion: Motion, doubt: float, places: Iterable[Line | Zone]) -> None:
        self.motion, self.doubt = motion, doubt
        self.id, self.class_id, self.sightings, self.misses = -1, 0, 0, 0
        self.votes: dict[str, float] = {}
        self.visits = [LineVisit(each) if isinstance(each, Line) else ZoneVisit(each) for each in places]
        self.changes: list[Change] = []
        """They wait here until the track has an id."""

    def expect(self, time_s: float, *, turned: bool = False) -> tuple[float, ...]:
        was_missed = self.misses > 1
        cost = TURN_COST * turned + UNPROVEN_COST * (self.id < 0) + MISSED_COST * was_missed
        label_cost = STRANGER_COST if (was_missed or turned) and len(self.votes) == 1 else OTHER_LABEL_COST
        return (*self.motion.expect(time_s, turned=turned), cost, label_cost, self.class_id)

    def see(self, class_id: int, label: str, score: float) -> None:
        self.class_id, self.sightings, self.misses = class_id, self.sightings + 1, 0
        self.doubt -= score
        for each in self.votes:
            self.votes[each] *= VOTE_MEMORY
        self.votes[label] = self.votes.get(label, 0.0) + score
        for visit in self.visits:
            if change := visit.see(self.motion):
                self.changes.append(change)

    def is_proven(self) -> bool:
        return self.doubt <= 0 or self.sightings >= MOST_SIGHTINGS


class Tracker:
    """Follows the objects of one video. Give it every frame's detections in order, the empty ones too.

    score   a box under this continues a track, but starts none
    lost_s  how long an unseen object keeps its id. One that stood still for longer keeps it for as long
            as it stood, up to a minute
    lines   with `zones`, where objects are counted
    """

    events: tuple[Event, ...]
    """What happened at the lines and zones in the last update."""

    def __init__(
        self,
        *,
        score: float = 0.25,
        lost_s: float = 2.0,
        lines: Iterable[Line] = (),
        zones: Iterable[Zone] = (),
    ) -> None:
        require("scipy", job="tracking")
        # This import takes too long to leave to a live source's first frames.
        importlib.import_module("scipy.optimize")
        self._score, self._lost_s = _number("score", score, 0, 1), _number("lost_s", lost_s, 0, math.inf)
        self._places = checked_places(lines, zones)
        self._tracks: list[Track] = []
        self._ids = itertools.count(1)
        self._frame, self._time_s = 0, -math.inf
        self.events = ()

    def update(self, detections: Detections, time_s: float | None = None) -> Detections:
        """The same rows, with `track_ids`. Without `time_s`, frames are a thirtieth of a second apart."""
        if time_s is None:
            time_s = self._time_s + 1 / USUAL_FPS if self._frame else 0.0
        time_s = _number("time_s", time_s, -math.inf, math.inf)
        if time_s < self._time_s:
            raise InvalidInputError(
                f"time_s went back from {self._time_s} to {time_s}; use one Tracker for each video"
            )
        track_ids = self._follow(detections, detections.scores >= self._score, "", self._frame, time_s)
        return replace(detections, track_ids=track_ids)

    def _follow(
        self, found: Detections, may_start: NDArray[np.bool_], source: str, frame: int, time_s: float
    ) -> NDArray[np.int64]:
        self._time_s = time_s = max(time_s, self._time_s)
        for track in self._tracks:
            track.misses += 1
        track_ids = [-1] * len(found)
        for row, track in self._match(found, may_start).items() if len(found) else ():
            # What is there from the start cannot be told from a flicker, and is seldom one.
            if track.id < 0 and may_start[row] and (not self._frame or track.is_proven()):
                track.id = next(self._ids)
            track_ids[row] = track.id
        tracks, self._tracks, events = self._tracks, [], []
        for track in tracks:
            if track.misses >= FEWEST_MISSES and self._is_lost(track):
                track.changes += filter(None, (visit.lose() for visit in track.visits))
            else:
                self._tracks.append(track)
            if track.changes and track.id > 0:
                label = max(track.votes, key=track.votes.__getitem__)
                events += [Event(source, frame, time_s, track.id, label, *each) for each in track.changes]
                track.changes.clear()
        self._frame, self.events = self._frame + 1, tuple(events)
        return np.array(track_ids, np.int64)

    def _match(self, found: Detections, may_start: NDArray[np.bool_]) -> dict[int, Track]:
        """Continue and start tracks. The result has each row's track, where it has one."""
        corners, scores, class_ids = (
            found.boxes_xyxy.tolist(),
            found.scores.tolist(),
            found.class_ids.tolist(),
        )
        seen, time_s = sightings(corners, scores, class_ids), self._time_s
        expected = [track.expect(time_s) for track in self._tracks]
        tracks = {row: self._tracks[index] for index, row in pairs(expected, seen.values())}
        if rows := [row for row in seen if row not in tracks and may_start[row]]:
            tracks |= self._turned([seen[row] for row in rows], set(tracks.values()))
        for row, track in tracks.items():
            track.motion.correct(seen[row], time_s)
        for row in rows:
            if row not in tracks and (doubt := _doubt(corners, class_ids, row, tracks)) is not None:
                tracks[row] = Track(Motion(seen[row][:4], time_s), doubt, self._places)
                self._tracks.append(tracks[row])
        height, width = found.size_hw
        labels, edge = found.labels.tolist(), EDGE * height
        for row, track in tracks.items():
            x1, y1, x2, y2 = corners[row]
            track.motion.is_cut = (
                -edge < x1 < edge
                or -edge < y1 < edge
                or -edge < width - x2 < edge
                or -edge < height - y2 < edge
            )
            track.see(class_ids[row], labels[row], scores[row])
        return tracks

    def _turned(self, seen: list[Sighting], taken: set[Track]) -> dict[int, Track]:
        """Before a box starts a track, see whether it is an object that stopped short or turned back."""
        left = [track for track in self._tracks if track.id > 0 and track not in taken]
        expected, tracks = [track.expect(self._time_s, turned=True) for track in left], {}
        for index, row in pairs(expected, seen):
            tracks[row] = left[index]
            left[index].motion.turn()
        return tracks

    def _is_lost(self, track: Track) -> bool:
        patience_s = max(self._lost_s, min(track.motion.parked_s, LONGEST_PARKED_S))
        return track.id < 0 or self._time_s - track.motion.seen_s > patience_s


def _doubt(
    corners: list[list[float]], class_ids: list[int], row: int, tracked: Iterable[int]
) -> float | None:
    """The proof that a new track on this row needs. None for a tracked object's second box."""
    proof = PROOF
    for other, iou in overlaps(corners, row, tracked):
        if iou > TWIN_IOU and class_ids[other] != class_ids[row]:
            return None
        if iou > CROWDED_IOU:
            proof = CROWDED_PROOF
    return proof


def _number(name: str, value: object, lowest: float, highest: float) -> float:
    if not (isinstance(value, _NUMBER) and math.isfinite(value) and lowest <= float(value) <= highest):
        bounds = f" from {lowest} to {highest}" * math.isfinite(lowest)
        raise InvalidInputError(f"{name} must be a finite number{bounds}, got {value!r}")
    return float(value)
