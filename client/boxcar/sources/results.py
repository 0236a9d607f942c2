"""What a stream gives its consumer."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.pictures import Picture, pixels_of
from boxcar.results.detections import Detections
from boxcar.results.events import Event

State = Literal["waiting", "reading", "reconnecting", "ended", "failed"]


@dataclass(frozen=True, eq=False)
class Result:
    """One frame and what was found in it."""

    source: str
    """The source's name: its path, or its URL without the password."""
    frame: int
    """From 0 in each source. Frames that a live source dropped leave gaps."""
    time_s: float
    """Since the source's first frame, by its own timestamps where it has them."""
    detections: Detections
    _picture: Picture = field(repr=False)
    events: tuple[Event, ...] = ()
    """What happened at the source's lines and zones."""

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """The upright frame, (H, W, 3) RGB. A picture file is decoded here only if this is read."""
        return pixels_of(self._picture)

    def _repr_png_(self) -> bytes:
        return replace(self.detections, _shown_on=self._picture)._repr_png_()


@dataclass
class SourceStats:
    """The running totals of one source. The stream updates them in place."""

    state: State = "waiting"
    live: bool = False
    read: int = 0
    frames: int = 0
    """Of those read, the frames handed to the consumer."""
    dropped: int = 0
    """Live frames that gave way to newer ones."""
    skipped: int = 0
    """Frames that could not be used. Those that `fps` leaves out are counted nowhere."""
    reconnects: int = 0
    latency_s: float = 0.0
    """Of the last frame, from being decoded to being handed over."""
    total_frames: int | None = None
    frame_rate: float | None = None
    """With `total_frames`, what the video's header says."""
    problem: str | None = None
    """The last warning or error."""

    @property
    def finished(self) -> bool:
        """The source has ended or failed, and its last result was handed over."""
        return self.state in ("ended", "failed") and self.frames + self.dropped + self.skipped == self.read
