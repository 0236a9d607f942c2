"""From a stream's options to what is done for each of its sources: its region, tracks, lines and zones."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxcar.analytics.places import Line, Zone, checked_places
from boxcar.analytics.tracker import USUAL_FPS, Tracker
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.parameter_kinds import region
from boxcar.contract.parameters import score_thresholds
from boxcar.contract.pictures import Picture
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.results.events import Event
from boxcar.sources.feeds import Feed, Frame, Treatment
from boxcar.sources.finding import Source, without_secrets
from boxcar.transport.options import Options

T = TypeVar("T")
PerSource: TypeAlias = T | Mapping[Any, T | None] | None
"""One value for every source, or values by the sources' names, with "*" for the others."""

OTHERS = "*"
LOWEST_SCORE = 0.1
"""While tracking, boxes down to this score are fetched. They continue tracks and are not shown."""


class Follower:
    """One video's tracker."""

    def __init__(self, tracker: Tracker, thresholds: NDArray[np.float32], fps: float | None) -> None:
        self._tracker, self._thresholds, self._fps = tracker, thresholds, fps or USUAL_FPS
        self._frames = 0

    def __call__(self, feed: Feed, frame: Frame, found: Detections) -> tuple[Detections, tuple[Event, ...]]:
        # When a picture or an item of a list happened to be read says nothing about what it shows.
        is_timed = feed.stats.live or feed.source.kind not in ("picture", "frames")
        time_s, self._frames = frame.time_s if is_timed else self._frames / self._fps, self._frames + 1
        shown = found.scores > self._thresholds.take(found.class_ids, mode="clip")
        track_ids = self._tracker._follow(found, shown, frame.source, frame.number, time_s)
        found = replace(found, track_ids=track_ids)
        return found if shown.all() else found[shown], self._tracker.events


class Treatments:
    def __init__(
        self,
        options: Options,
        info: ModelInfo,
        *,
        roi: PerSource[Sequence[float]],
        track: bool,
        lines: PerSource[Iterable[Line]],
        zones: PerSource[Iterable[Zone]],
        fps: float | None,
        decode: Callable[[Picture], Picture] | None,
    ) -> None:
        self._by_name = {
            name: _by_name(given, _CHECKS[name])
            for name, given in (("roi", roi), ("lines", lines), ("zones", zones))
        }
        self._fps, self._decode = fps, decode
        self._tracks = bool(track) or any(
            [*self._by_name["lines"].values(), *self._by_name["zones"].values()]
        )
        self._folders: weakref.WeakValueDictionary[tuple[object, ...], Follower] = (
            weakref.WeakValueDictionary()
        )
        self.options = options
        """What the stream's requests ask for."""
        if self._tracks:
            self._thresholds = score_thresholds(options, info)
            lower = {index: float(each) for index, each in enumerate(self._thresholds) if each < LOWEST_SCORE}
            self.options = {**options, "score": {OTHERS: LOWEST_SCORE, **lower}}

    def check_names(self, sources: Sequence[Source]) -> None:
        """A misspelt name would otherwise count nothing, in silence."""
        known = {OTHERS, *(name for source in sources for name in _names_of(source.name))}
        for option, by_name in self._by_name.items():
            if unknown := [key for key in by_name if key not in known]:
                names = ", ".join(source.name for source in sources[:5]) + ", ..." * (len(sources) > 5)
                raise InvalidInputError(
                    f"{option} names {unknown[0]!r}, which is none of the sources: {names}"
                )

    def of(self, source: Source, **own: Any) -> Treatment:
        """`own` has the source's own `roi`, `lines` and `zones`, or None for the stream's."""
        roi, lines, zones = (
            self._find(name, source) if own.get(name) is None else check(own[name])
            for name, check in _CHECKS.items()
        )
        if not self._tracks:
            if lines or zones:
                raise InvalidInputError("lines and zones need tracks; open the stream with track=True")
            return Treatment(roi, self._decode)
        folder = (source.name.replace(os.sep, "/").rpartition("/")[0], lines, zones)
        if source.kind != "picture" or (follower := self._folders.get(folder)) is None:
            follower = Follower(Tracker(lines=lines or (), zones=zones or ()), self._thresholds, self._fps)
        if source.kind == "picture":
            self._folders[folder] = follower
        return Treatment(roi, self._decode, follower)

    def _find(self, option: str, source: Source) -> Any:
        by_name = self._by_name[option]
        return next(
            (by_name[name] for name in _names_of(source.name) if name in by_name), by_name.get(OTHERS)
        )


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "roi": lambda roi: region("roi", roi),
    "lines": lambda lines: checked_places(lines, ()),
    "zones": lambda zones: checked_places((), zones),
}


def _by_name(given: object, check: Callable[[Any], Any]) -> dict[str, Any]:
    by_key = given if isinstance(given, Mapping) else {OTHERS: given}
    return {_as_name(key): None if value is None else check(value) for key, value in by_key.items()}


def _as_name(key: object) -> str:
    """A key may be the source as it was given: a URL with its password, or a path in any spelling."""
    text = str(key)
    return without_secrets(text) if "://" in text else Path(text).as_posix()


def _names_of(source_name: str) -> Iterator[str]:
    """Its own name, and then those of the folders and lists that it is in."""
    name = _as_name(source_name)
    while name:
        yield name
        name = name.rpartition("/")[0]
