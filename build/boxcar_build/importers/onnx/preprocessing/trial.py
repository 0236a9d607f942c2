"""Trying several pre-processings on photos, until one is clearly ahead of every other.

A lead is the sum of the differences in points, photo by photo, over the root of the sum of their squares.
It is about 1 for one photo, and grows only while further photos agree.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from boxcar_build.importers.onnx.preprocessing.detecting import TrialDetector
from boxcar_build.importers.onnx.preprocessing.photos import (
    CONTENTS,
    Performance,
    Photo,
    built_in_photos,
    performance,
)
from boxcar_server.spec.input import Input

CLEAR_LEAD, CLEAR_LEAD_ON_MANY, HOPELESS_LAG = 1.5, 1.0, 2.5
MANY_PHOTOS, FEWEST_PHOTOS = 8, 3
LEAST_POINTS = 0.25
"""One object with a score of 0.5."""
RECOGNISED = 0.4

HeadStarts = Mapping[Input, float]
"""The contenders, each with the lead that other evidence gives it."""


@dataclass(frozen=True)
class Outcome:
    leader: Input
    is_clear: bool
    counts: bool
    """False if the photos held nothing that the network knows."""


@dataclass
class _Heat:
    head_starts: HeadStarts
    standing: list[Input]
    points: dict[Input, list[float]] = field(default_factory=dict)

    def margin(self, recipe: Input, rival: Input) -> float:
        gaps = [a - b for a, b in zip(self.points[recipe], self.points[rival], strict=True)]
        lead = sum(gaps) / math.sqrt(sum(gap**2 for gap in gaps) + 0.05)
        return lead + self.head_starts[recipe] - self.head_starts[rival]

    def least_margin(self, recipe: Input) -> float:
        return min((self.margin(recipe, each) for each in self.standing if each != recipe), default=math.inf)

    @property
    def leader(self) -> Input:
        return max(self.standing, key=self.least_margin)

    def drop_hopeless(self) -> None:
        totals = {recipe: sum(self.points[recipe]) for recipe in self.standing}
        best = max(totals, key=totals.__getitem__)
        floor = totals[best] / 5 if totals[best] > 6 * LEAST_POINTS else -math.inf
        hopeful = (recipe for recipe, total in totals.items() if total > floor)
        self.standing = [recipe for recipe in hopeful if self.margin(best, recipe) <= HOPELESS_LAG]


class Trial:
    def __init__(self, detector: TrialDetector) -> None:
        self._detector = detector
        self._performances: dict[tuple[Input, int], Performance] = {}

    def run(self, head_starts: HeadStarts, own: Sequence[Photo] = ()) -> Outcome:
        """The user's own photos come first. The built-in ones count if the network knows what they show."""
        heat = _Heat(head_starts, list(head_starts), {recipe: [] for recipe in head_starts})
        for count, photo in enumerate(own, start=1):
            self._add(heat, photo)
            if count >= FEWEST_PHOTOS:
                heat.drop_hopeless()
            if len(heat.standing) == 1:
                break
        points = heat.points[heat.leader]
        counts = sum(points) > LEAST_POINTS
        useful = sum(each > 0 for each in points)
        needed = CLEAR_LEAD_ON_MANY if useful >= MANY_PHOTOS else CLEAR_LEAD
        on_own = Outcome(heat.leader, counts and heat.least_margin(heat.leader) >= needed, counts)
        if on_own.is_clear and (useful >= MANY_PHOTOS or len(heat.standing) == 1):
            return on_own
        if not self._run_built_in(heat):
            return on_own
        return Outcome(heat.leader, heat.least_margin(heat.leader) >= needed, counts=True)

    def _run_built_in(self, heat: _Heat) -> bool:
        photos = built_in_photos()
        for count, photo in enumerate(photos, start=1):
            self._add(heat, photo)
            known = max(self._photos_known(recipe, photos[:count]) for recipe in heat.standing)
            if known + max(len(CONTENTS) - count, 0) < FEWEST_PHOTOS:
                return False
            if known >= FEWEST_PHOTOS:
                heat.drop_hopeless()
            if len(heat.standing) == 1 and known >= FEWEST_PHOTOS:
                break
        return self._photos_known(heat.leader, photos[:count]) >= FEWEST_PHOTOS

    def _add(self, heat: _Heat, photo: Photo) -> None:
        for recipe in heat.standing:
            heat.points[recipe].append(self._performance(recipe, photo).points)

    def _performance(self, recipe: Input, photo: Photo) -> Performance:
        key = (recipe, id(photo))
        if key not in self._performances:
            views = (photo.pixels, photo.pixels[:, ::-1])
            self._performances[key] = performance(
                photo, *(self._detector.detect(each, recipe) for each in views)
            )
        return self._performances[key]

    def _photos_known(self, recipe: Input, photos: Sequence[Photo]) -> int:
        """A network for other things may take a cat for one of them, but then a cup for the same."""
        names_by_class: dict[int, set[str]] = {}
        for photo in photos:
            for sighting in self._performance(recipe, photo).sightings.values():
                if sighting.score > RECOGNISED:
                    names_by_class.setdefault(sighting.class_id, set()).add(photo.name)
        return min(len(names_by_class) + 1, len(set().union(*names_by_class.values())))
