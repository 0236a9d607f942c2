"""What a stream keeps for each of its sources."""

import time
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import NamedTuple

from boxcar.contract.geometry import Region
from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections
from boxcar.results.events import Event
from boxcar.sources.finding import Source
from boxcar.sources.results import Result, SourceStats


class Frame(NamedTuple):
    source: str
    number: int
    time_s: float
    picture: Picture
    """Or a `CodedFrame`, which NumPy turns into pixels."""
    read_at: float
    """By `time.monotonic`."""


class Treatment(NamedTuple):
    """What is done for one source besides detecting."""

    roi: Region | None = None
    decode: Callable[[Picture], Picture] | None = None
    """Tiles need pixels. A file is decoded before it is sent, and its result keeps those pixels."""
    follow: Callable[["Feed", Frame, Detections], tuple[Detections, tuple[Event, ...]]] | None = None


PLAIN = Treatment()


@dataclass(eq=False, slots=True)
class Feed:
    """One source, from when it is added until it is removed. A name that is used again gets a new one."""

    source: Source
    stats: SourceStats
    treatment: Treatment = PLAIN
    removed: bool = False
    failure: str | None = None
    """Why the source, or the first of its frames that was refused, could not be used."""
    crash: Exception | None = None
    """What the user's own iterable raised."""
    needs_pixels: bool = False
    """A relay found that it cannot travel as packets."""

    def ready_to_send(self, frame: Frame) -> Frame:
        decode = self.treatment.decode
        return frame._replace(picture=decode(frame.picture)) if decode else frame

    def hand_over(self, frame: Frame, detections: Detections) -> Result:
        """Each of the source's results passes through here once, in order, on the consumer's thread."""
        follow = self.treatment.follow
        detections, events = follow(self, frame, detections) if follow else (detections, ())
        self.stats.frames += 1
        self.stats.latency_s = time.monotonic() - frame.read_at
        return Result(frame.source, frame.number, frame.time_s, detections, frame.picture, events)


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
