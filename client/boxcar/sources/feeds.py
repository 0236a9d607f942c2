"""What a stream keeps for each of its sources."""

import time
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import NamedTuple

from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections
from boxcar.sources.finding import Source
from boxcar.sources.results import Result, SourceStats


class Frame(NamedTuple):
    source: str
    number: int
    time_s: float
    picture: Picture
    read_at: float
    """By `time.monotonic`."""


@dataclass(eq=False, slots=True)
class Feed:
    """One source, from when it is added until it is removed. A name that is used again gets a new one."""

    source: Source
    stats: SourceStats
    removed: bool = False
    failure: str | None = None
    """Why the source, or the first of its frames that was refused, could not be used."""
    crash: Exception | None = None
    """What the user's own iterable raised."""

    def hand_over(self, frame: Frame, detections: Detections) -> Result:
        """Each of the source's results passes through here once, in order, on the consumer's thread."""
        self.stats.frames += 1
        self.stats.latency_s = time.monotonic() - frame.read_at
        return Result(frame.source, frame.number, frame.time_s, detections, frame.picture)


class StatsByName(Mapping[str, SourceStats]):
    """A live view that can be looped over while another thread adds or removes sources."""

    def __init__(self, feeds: dict[str, Feed]) -> None:
        self._feeds = feeds

    def __getitem__(self, name: str) -> SourceStats:
        return self._feeds[name].stats

    def __iter__(self) -> Iterator[str]:
        return iter(self._feeds.copy())

    def __len__(self) -> int:
        return len(self._feeds)

    def __repr__(self) -> str:
        return repr(self._now())

    def items(self) -> ItemsView[str, SourceStats]:
        return self._now().items()

    def values(self) -> ValuesView[SourceStats]:
        return self._now().values()

    def _now(self) -> dict[str, SourceStats]:
        return {name: feed.stats for name, feed in self._feeds.copy().items()}
