"""Lines and zones, and how an object's visit to one becomes events.

Each has a margin in proportion to the object's box, which the object must clear before it counts as having
changed sides. So a box that jitters on a line or an edge gives one event.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

from boxcar.analytics.motion import Motion
from boxcar.contract.errors import InvalidInputError
from boxcar.results.events import Direction, Kind

Point = tuple[float, float]
Anchor = Literal["centre", "bottom"]

MARGIN = 0.25
"""As a share of the box's side."""
FARTHEST = 1e9
MOST_CORNERS = 1000


@dataclass(frozen=True)
class Line:
    """Counts the objects that pass between two points, given in the frame's pixels.

    A crossing is "in" towards the right hand of someone who walks from `start` to `end`: for a line drawn
    from left to right, that is down the picture. `anchor` is the point of a box that has to cross.
    """

    name: str
    start: Sequence[float]
    end: Sequence[float]
    _: KW_ONLY
    anchor: Anchor = "centre"

    def __post_init__(self) -> None:
        start, end = _checked_points(self, (self.start, self.end))
        if start == end:
            raise InvalidInputError(f"line {self.name!r} needs two different points, got {start} twice")
        vars(self).update(start=start, end=end)


@dataclass(frozen=True)
class Zone:
    """Counts the objects that enter and leave a polygon, whose corners are in the frame's pixels."""

    name: str
    points: Sequence[Sequence[float]]
    _: KW_ONLY
    anchor: Anchor = "centre"
    _edges: tuple[tuple[float, float, float, float], ...] = field(init=False, repr=False, compare=False)
    _depth: float = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        points = _checked_points(self, self.points)
        edges = tuple((*a, *b) for a, b in zip(points, points[1:] + points[:1], strict=True) if a != b)
        if _crosses_itself(edges):
            raise InvalidInputError(f"zone {self.name!r} crosses itself; give its corners in order around it")
        area = abs(sum(x1 * y2 - x2 * y1 for x1, y1, x2, y2 in edges)) / 2
        if not area:
            raise InvalidInputError(
                f"zone {self.name!r} needs three or more corners that are not in one line"
            )
        perimeter = sum(math.hypot(x2 - x1, y2 - y1) for x1, y1, x2, y2 in edges)
        vars(self).update(points=points, _edges=edges, _depth=area / perimeter)


class Change(NamedTuple):
    """The part of an event that the line or the zone knows."""

    name: str
    kind: Kind
    direction: Direction | None = None
    dwell_s: float | None = None


class LineVisit:
    """One object at one line."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._length = math.dist(line.start, line.end)
        self._along = [(end - start) / self._length for start, end in zip(line.start, line.end, strict=True)]
        self._last: Point | None = None
        self._side: Direction | None = None
        self._margin = 0.0
        self._passes = 0
        """Steps between the line's ends since the side was last certain: inwards less outwards."""

    def see(self, box: Motion) -> Change | None:
        x, y, width, height = _anchor_of(box, self._line.anchor)
        x, y, (cos, sin) = x - self._line.start[0], y - self._line.start[1], self._along
        along, across = x * cos + y * sin, y * cos - x * sin
        if self._last and (across > 0) != (self._last[1] > 0):
            last_along, last_across = self._last
            if 0 <= along + (last_along - along) * across / (across - last_across) <= self._length:
                self._passes += 1 if across > 0 else -1
        self._last = along, across
        self._margin = MARGIN * math.hypot(width * sin, height * cos)
        return self._settle(across, self._margin if self._side else self._margin / 2)

    def lose(self) -> Change | None:
        """An object may vanish just beyond the line, as it does through a door."""
        return self._settle(self._last[1], self._margin / 2) if self._last else None

    def _settle(self, across: float, margin: float) -> Change | None:
        if abs(across) < margin:
            return None
        side: Direction = "in" if across > 0 else "out"
        crossed = self._side not in (None, side) and self._passes * across > 0
        self._side, self._passes = side, 0
        return Change(self._line.name, "cross", side) if crossed else None


class ZoneVisit:
    """One object at one zone."""

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._entered = False
        self._first_s: float | None = None
        self._last_s = 0.0

    def see(self, box: Motion) -> Change | None:
        zone = self._zone
        x, y, width, height = _anchor_of(box, zone.anchor)
        margin = MARGIN * min(width, height)
        if _is_inside(zone._edges, x, y):
            self._first_s, self._last_s = box.seen_s if self._first_s is None else self._first_s, box.seen_s
            # A zone may be narrower than the margin.
            if not self._entered and _distance(zone._edges, x, y) >= min(margin, zone._depth) / 2:
                self._entered = True
                return Change(zone.name, "enter")
        elif not self._entered or _distance(zone._edges, x, y) > margin:
            return self.lose()
        return None

    def lose(self) -> Change | None:
        entered, first_s = self._entered, self._first_s
        self._entered, self._first_s = False, None
        if not entered or first_s is None:
            return None
        return Change(self._zone.name, "exit", dwell_s=round(self._last_s - first_s, 6))


def checked_places(lines: Iterable[Line] | Line, zones: Iterable[Zone] | Zone) -> tuple[Line | Zone, ...]:
    places: list[Line | Zone] = []
    for option, kind, given in (("lines", Line, lines), ("zones", Zone, zones)):
        listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
        if wrong := [each for each in listed if not isinstance(each, kind)]:
            raise InvalidInputError(f"{option} must be a list of {kind.__name__}, got {wrong[0]!r}")
        names = [each.name for each in listed]
        if len(set(names)) < len(names):
            raise InvalidInputError(f"two {option} are named {max(names, key=names.count)!r}")
        places += listed
    return tuple(places)


def _anchor_of(box: Motion, anchor: Anchor) -> tuple[float, float, float, float]:
    """The point that counts, and the size of what stands there."""
    if anchor == "centre":
        return box.x, box.y, box.width, box.height
    return box.x, box.y + box.height / 2, box.width, min(box.width, box.height)


def _is_inside(edges: Iterable[Sequence[float]], x: float, y: float) -> bool:
    inside = False
    for x1, y1, x2, y2 in edges:
        if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
            inside = not inside
    return inside


def _distance(edges: Iterable[Sequence[float]], x: float, y: float) -> float:
    nearest = math.inf
    for x1, y1, x2, y2 in edges:
        run, rise = x2 - x1, y2 - y1
        share = min(max(((x - x1) * run + (y - y1) * rise) / (run * run + rise * rise), 0), 1)
        nearest = min(nearest, math.hypot(x1 + share * run - x, y1 + share * rise - y))
    return nearest


def _crosses_itself(edges: Sequence[Sequence[float]]) -> bool:
    def parts(edge: Sequence[float], other: Sequence[float]) -> bool:
        x1, y1, x2, y2 = edge
        first, second = ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in (other[:2], other[2:]))
        return first * second < 0

    return any(parts(a, b) and parts(b, a) for index, a in enumerate(edges) for b in edges[:index])


def _checked_points(place: Line | Zone, given: Any) -> tuple[Point, ...]:
    kind = type(place).__name__.lower()
    if not isinstance(place.name, str) or not place.name:
        raise InvalidInputError(f"a {kind}'s name must be text, got {place.name!r}")
    what = f"{kind} {place.name!r}"
    if place.anchor not in get_args(Anchor):
        raise InvalidInputError(f"the anchor of {what} must be 'centre' or 'bottom', got {place.anchor!r}")
    try:
        points = [(x, y) for x, y in given]
    except (TypeError, ValueError):
        raise InvalidInputError(f"each point of {what} must be a pair (x, y), got {given!r}") from None
    if not all(isinstance(value, Real) and abs(float(value)) < FARTHEST for each in points for value in each):
        raise InvalidInputError(f"the points of {what} must be finite numbers, got {given!r}")
    if points and all(0 <= value <= 1 for each in points for value in each):
        raise InvalidInputError(f"{what} is in pixels, not in fractions of the frame, got {given!r}")
    if len(points) > MOST_CORNERS:
        raise InvalidInputError(f"{what} has {len(points):,} corners, and the limit is {MOST_CORNERS:,}")
    return tuple((float(x), float(y)) for x, y in points)
