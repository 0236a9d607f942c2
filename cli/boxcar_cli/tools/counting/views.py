"""A source's region, lines and zones, from flags or from a file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from boxcar import InvalidInputError, Line, Zone
from boxcar.analytics.places import Anchor, checked_places
from boxcar.contract.geometry import Region
from boxcar.contract.parameter_kinds import region

ANCHORS = {"centre": "centre", "center": "centre", "bottom": "bottom"}


@dataclass(frozen=True)
class View:
    roi: Region | None = None
    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()

    def __post_init__(self) -> None:
        checked_places(self.lines, self.zones)

    @classmethod
    def of_flags(cls, roi: str | None, lines: Iterable[str], zones: Iterable[str], anchor: str) -> "View":
        return cls(
            None if roi is None else region("--roi", roi),
            tuple(line_of(*named(text, "--line"), anchor) for text in lines),
            tuple(zone_of(*named(text, "--zone"), anchor) for text in zones),
        )

    @property
    def places(self) -> tuple[Line | Zone, ...]:
        return *self.lines, *self.zones

    def over(self, common: "View") -> "View":
        """With the region, lines and zones that all sources have, unless it has its own by that name."""
        lines = {line.name: line for line in (*common.lines, *self.lines)}
        zones = {zone.name: zone for zone in (*common.zones, *self.zones)}
        return View(self.roi or common.roi, tuple(lines.values()), tuple(zones.values()))


def stream_options(views: Mapping[str, View]) -> dict[str, Any]:
    """For `Client.stream`. `views` is by source name."""
    alike = set(views.values())
    if len(alike) == 1:
        return dict(vars(alike.pop()))
    return {key: {name: getattr(view, key) for name, view in views.items()} for key in vars(View())}


def named(text: str, where: str) -> tuple[str, str]:
    name, _, numbers = text.rpartition("=")
    if not name.strip():
        raise InvalidInputError(
            f"{where} takes a name and points, such as NAME=X1,Y1,X2,Y2; got {text!r:.80}"
        )
    return name.strip(), numbers


def line_of(name: str, numbers: object, anchor: str) -> Line:
    if len(points := points_of(numbers)) != 2:
        raise InvalidInputError(f"line {name!r} takes X1,Y1,X2,Y2 in pixels, got {numbers!r:.80}")
    return Line(name, points[0], points[1], anchor=anchor_of(anchor))


def zone_of(name: str, numbers: object, anchor: str) -> Zone:
    if len(points := points_of(numbers)) < 3:
        raise InvalidInputError(
            f"zone {name!r} takes three or more corners, X1,Y1,X2,Y2,X3,Y3 in pixels, got {numbers!r:.80}"
        )
    return Zone(name, points, anchor=anchor_of(anchor))


def anchor_of(text: str) -> Anchor:
    if (anchor := ANCHORS.get(text.strip().lower())) is None:
        raise InvalidInputError(f"the anchor must be centre or bottom, got {text!r:.40}")
    return cast(Anchor, anchor)


def points_of(numbers: object) -> list[tuple[float, float]]:
    """From text with commas, a list of numbers or a list of pairs. Empty unless they pair up."""
    try:
        values = [float(word.strip().strip("()")) for word in _as_text(numbers).split(",")]
        return list(zip(values[::2], values[1::2], strict=True))
    except ValueError:
        return []


def _as_text(numbers: object) -> str:
    return ",".join(map(_as_text, numbers)) if isinstance(numbers, list) else str(numbers)
