"""The running totals of each line and zone."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from boxcar import Event, Line, Result, Zone
from boxcar.results.detections import tally
from boxcar.sources.finding import Source
from boxcar_cli.tools.counting.views import View

log = logging.getLogger("boxcar")


class Count:
    """Of one line or zone in one scene. For a zone, in and out are entries and exits."""

    def __init__(self, place: Line | Zone) -> None:
        self.place = place
        self.ins = self.outs = 0
        self._in_labels, self._out_labels, self._dwell_s = Counter[str](), Counter[str](), 0.0

    def add(self, event: Event) -> None:
        inwards = event.kind == "enter" or event.direction == "in"
        self.ins, self.outs = self.ins + inwards, self.outs + (not inwards)
        (self._in_labels if inwards else self._out_labels)[event.label] += 1
        self._dwell_s += event.dwell_s or 0

    def brief(self) -> str:
        """Any thread may call this."""
        if isinstance(self.place, Line):
            return f"{self.place.name}: {self.ins} in, {self.outs} out"
        return f"{self.place.name}: {self.ins} entered, {self.ins - self.outs} inside"

    def __str__(self) -> str:
        ins, outs = (f" ({tally(labels)})" * bool(labels) for labels in (self._in_labels, self._out_labels))
        if isinstance(self.place, Line):
            return f"line {self.place.name}: {self.ins} in{ins}, {self.outs} out{outs}"
        stay = f" after {self._dwell_s / self.outs:.1f} s on average" if self.outs else ""
        inside = self.ins - self.outs
        return f"zone {self.place.name}: {self.ins} entered{ins}, {self.outs} left{stay}, {inside} inside"


class Scene:
    """A video or a camera, or the pictures of one folder, which are tracked as one video."""

    def __init__(self, name: str, view: View) -> None:
        self.name, self.view, self.seen = name, view, False
        self.counts = {(isinstance(place, Line), place.name): Count(place) for place in view.places}

    def check(self, size_hw: tuple[int, int]) -> None:
        """Points that were read off a picture of another size would count nothing, in silence."""
        self.seen, (height, width) = True, size_hw
        left, top, right, bottom = self.view.roi or (0, 0, width, height)
        for place in self.view.places:
            xs, ys = zip(*points_of_place(place), strict=True)
            if (
                max(xs) < left
                or max(ys) < top
                or min(xs) > min(right, width)
                or min(ys) > min(bottom, height)
            ):
                part = "the region of " * bool(self.view.roi)
                log.warning(
                    "%s: %r lies outside %sthe %dx%d frame", self.name, place.name, part, width, height
                )


class Totals:
    def __init__(self, sources: Sequence[Source], views: Mapping[str, View]) -> None:
        self._scenes: dict[tuple[str, View], Scene] = {}
        self.scenes: dict[str, Scene] = {}
        """By source name."""
        for source in sources:
            folder = source.name.replace(os.sep, "/").rpartition("/")[0] or "."
            key = f"{folder}/" if source.kind == "picture" else source.name, views[source.name]
            if key not in self._scenes:
                self._scenes[key] = Scene(*key)
            self.scenes[source.name] = self._scenes[key]
        self.counting = any(scene.counts for scene in self._scenes.values())

    def add(self, result: Result) -> None:
        scene = self.scenes[result.source]
        if not scene.seen:
            scene.check(result.detections.size_hw)
        for event in result.events:
            scene.counts[event.kind == "cross", event.name].add(event)

    def brief(self, source: str) -> str:
        return "; ".join(count.brief() for count in self.scenes[source].counts.values())

    def lines(self) -> Iterator[str]:
        """A source that gave no frame has no totals, since zeros would say that nothing passed."""
        for scene in self._scenes.values():
            yield from (f"{scene.name} {count}" for count in scene.counts.values() if scene.seen)


def points_of_place(place: Line | Zone) -> Sequence[Sequence[float]]:
    return (place.start, place.end) if isinstance(place, Line) else place.points
