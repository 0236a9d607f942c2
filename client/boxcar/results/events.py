"""What a tracked object did at a line or a zone."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["cross", "enter", "exit"]
Direction = Literal["in", "out"]


@dataclass(frozen=True)
class Event:
    """A tracked object crossed a line, or entered or left a zone."""

    source: str
    frame: int
    time_s: float
    """With `frame`, when the event became certain."""
    track_id: int
    label: str
    """The label that the track has had most of late, weighted by score."""
    name: str
    """The name of the line or the zone."""
    kind: Kind
    direction: Direction | None = None
    """For a crossing, "in" is towards the right hand of someone who walks along the line from its start."""
    dwell_s: float | None = None
    """For an exit, how long the object was seen inside."""
