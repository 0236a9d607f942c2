"""A result drawn on its frame, with its source's region, lines, zones, counts and tracks' trails."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from boxcar import Detections, Line, Result
from boxcar.results.drawing import PALETTE
from boxcar.results.tags import Colour, caption
from boxcar_cli.tools.counting.totals import Count, Scene, Totals, points_of_place

TRAIL_FRAMES = 30
LINE_COLOUR, ZONE_COLOUR, REGION_COLOUR = (255, 220, 0), (255, 0, 200), (255, 255, 255)
FARTHEST_PIXEL = 100_000

Point = tuple[float, float]


class Overlay:
    def __init__(self, totals: Totals) -> None:
        self._totals = totals
        self._recent = defaultdict[Scene, deque[dict[int, Point]]](lambda: deque(maxlen=TRAIL_FRAMES))
        """For each of a scene's last frames, where each track was."""

    def draw(self, result: Result) -> NDArray[np.uint8]:
        """The totals must have taken this result already."""
        found, scene = result.detections, self._totals.scenes[result.source]
        pixels = found.draw(result.image)
        if found.track_ids is None and not scene.view.roi:
            return pixels
        scale = sum(found.size_hw) / 1120
        width, text_size = max(1, round(2 * scale)), max(10, round(16 * scale))
        pen = ImageDraw.Draw(picture := Image.fromarray(pixels))
        if scene.view.roi:
            pen.rectangle(
                np.clip(scene.view.roi, -width, FARTHEST_PIXEL).tolist(), None, REGION_COLOUR, width
            )
        for trail, class_id in self._trails(scene, found):
            pen.line(trail, PALETTE[1 + class_id % 255], width, "curve")
        for count in scene.counts.values():
            _draw_count(picture, count, width, text_size)
        return np.asarray(picture)

    def _trails(self, scene: Scene, found: Detections) -> list[tuple[list[Point], int]]:
        if found.track_ids is None:
            return []
        centres = found.boxes_xyxy.reshape(-1, 2, 2).mean(axis=1).tolist()
        rows = {track: row for row, track in enumerate(found.track_ids.tolist()) if track >= 0}
        (recent := self._recent[scene]).append({track: tuple(centres[row]) for track, row in rows.items()})
        return [
            ([frame[track] for frame in recent if track in frame], int(found.class_ids[row]))
            for track, row in rows.items()
        ]


def _draw_count(picture: Image.Image, count: Count, width: int, text_size: int) -> None:
    pen = ImageDraw.Draw(picture)
    points = [
        (x, y) for x, y in np.clip(points_of_place(count.place), -FARTHEST_PIXEL, FARTHEST_PIXEL).tolist()
    ]
    if isinstance(count.place, Line):
        pen.line(points, colour := LINE_COLOUR, width)
        pen.polygon(_inward_arrow(points, text_size / 2), colour)
    else:
        pen.line([*points, points[0]], colour := ZONE_COLOUR, width)
    _put_text(picture, count.brief(), min(points, key=lambda point: point[::-1]), colour, text_size)


def _inward_arrow(ends: Sequence[Point], size: float) -> list[Point]:
    (x1, y1), (x2, y2) = ends
    x, y, angle = (x1 + x2) / 2, (y1 + y2) / 2, math.atan2(y2 - y1, x2 - x1)
    across, down = size * math.cos(angle), size * math.sin(angle)
    return [(x - across, y - down), (x + across, y + down), (x - 1.5 * down, y + 1.5 * across)]


def _put_text(picture: Image.Image, text: str, above: Point, colour: Colour, size: int) -> None:
    """It is moved as far as it takes to stay in the frame."""
    label = Image.fromarray(caption(text, colour, size))
    left = max(0, min(round(above[0]), picture.width - label.width))
    picture.paste(label, (left, max(0, min(round(above[1]), picture.height) - label.height)))
