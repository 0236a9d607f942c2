"""Detections drawn on their frame."""

import colorsys
import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from boxcar.results.masks import paste
from boxcar.results.tags import Colour, tag

if TYPE_CHECKING:
    from boxcar.results.detections import Detections

MASK_OPACITY = 0.45
MASK_PIXELS = 4_200_000
"""On a larger frame masks are drawn coarser, so that hundreds of them cost little more than one."""
BAND_ROWS = 32
"""Masks are blended a band at a time, which stays in the CPU's cache."""
FARTHEST = 1 << 20
"""Pillow walks the whole of a line, even where it is outside the picture."""
VISIBLE = 0.5
"""The confidence above which a keypoint is drawn."""
HUMAN_JOINTS = 17
HUMAN_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
"""COCO's person keypoints, joined up as face, arms, legs and sides."""


def _colour(class_id: int) -> Colour:
    """Steps of the golden ratio keep the hues of neighbouring classes far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.55 + class_id * 0.618034) % 1, 0.75, 255)
    return round(red), round(green), round(blue)


PALETTE = [(0, 0, 0), *map(_colour, range(255))]
"""By shade. Shade 0 is no object."""
_TINTS = np.column_stack([PALETTE, [0] + [round(255 * MASK_OPACITY)] * 255]).astype(np.uint8).tobytes()


def annotate(frame: NDArray[np.uint8], detections: "Detections") -> NDArray[np.uint8]:
    """Draw on a copy. Lines and text grow with the frame, and the best scores end up on top."""
    canvas = frame.copy()
    scale = sum(detections.size_hw) / 1120
    line, text_size = max(1, round(2 * scale)), max(10, round(13 * scale))
    class_ids = detections.class_ids.tolist()
    colours = [PALETTE[_shade(class_id)] for class_id in class_ids]
    boxes = detections.boxes_xyxy.round().clip(0).astype(int).tolist()
    if detections.box_masks is not None:
        _tint(canvas, detections, detections.box_masks)
    turned = None if detections.boxes_cxcywha is None else detections.corners()
    for (left, top, right, bottom), colour in zip(boxes if turned is None else (), colours, strict=False):
        inside = canvas[top:bottom, left:right]
        inside[:line] = inside[-line:] = inside[:, :line] = inside[:, -line:] = colour
    if turned is not None or detections.keypoints is not None:
        pen = ImageDraw.Draw(picture := Image.fromarray(canvas))
        for row in reversed(range(len(detections))):
            if turned is not None:
                boxes[row][:2] = _draw_outline(pen, turned[row], colours[row], line)
            if detections.keypoints is not None:
                _draw_keypoints(pen, detections.keypoints[row], colours[row], line)
        canvas = np.array(picture)
    track_ids = [-1] * len(detections) if detections.track_ids is None else detections.track_ids.tolist()
    for row in reversed(range(len(detections))):
        score = round(float(detections.scores[row]), 2)
        label = tag(
            str(detections.labels[row]), class_ids[row], score, colours[row], text_size, track_ids[row]
        )
        _stamp(canvas, label, left=boxes[row][0], bottom=boxes[row][1])
    return canvas


def _shade(class_id: int) -> int:
    return 1 + class_id % 255


def _tint(canvas: NDArray[np.uint8], detections: "Detections", box_masks: NDArray[np.uint8]) -> None:
    """Each pixel is blended once, with the colour of the best mask over it."""
    height, width = detections.size_hw
    step = math.ceil(math.sqrt(height * width / MASK_PIXELS))
    size_hw = math.ceil(height / step), math.ceil(width / step)
    owners = np.zeros(size_hw, np.uint8, order="F")  # as masks are laid out
    for row in reversed(range(len(detections))):
        mask = paste(box_masks[row], detections.boxes_xyxy[row] / step, size_hw, detections.mask_paste)
        shade = _shade(detections.class_ids[row])
        np.copyto(owners[mask.rows, mask.columns], np.uint8(shade), where=mask.window())
    for top in range(0, len(owners), BAND_ROWS):
        _blend(canvas[top * step : (top + BAND_ROWS) * step], owners[top : top + BAND_ROWS], step)


def _blend(band: NDArray[np.uint8], shades: NDArray[np.uint8], step: int) -> None:
    """Each shade covers `step` by `step` pixels."""
    (columns,) = shades.any(axis=0).nonzero()
    if not len(columns):
        return
    left, right = columns[0], columns[-1] + 1
    tints = Image.fromarray(shades[:, left:right].copy())
    tints.putpalette(_TINTS, "RGBA")
    tints = tints.resize((tints.width * step, tints.height * step), Image.Resampling.NEAREST).convert("RGBA")
    window = band[:, left * step : right * step]
    tinted = Image.fromarray(window.copy())  # Pillow reads a strided array byte by byte
    tinted.paste(tints, (0, 0), tints)
    window[:] = np.asarray(tinted)


def _draw_outline(
    pen: ImageDraw.ImageDraw, corners: NDArray[np.float32], colour: Colour, line: int
) -> list[int]:
    """Return the highest corner, where the label goes."""
    points = [(x, y) for x, y in corners.clip(-FARTHEST, FARTHEST).round().astype(int).tolist()]
    pen.line(points + points[:2], colour, line, joint="curve")
    return list(min(points, key=lambda point: point[::-1]))


def _draw_keypoints(pen: ImageDraw.ImageDraw, points: NDArray[np.float32], colour: Colour, line: int) -> None:
    seen = {
        index: (round(x), round(y)) for index, (x, y, sure) in enumerate(points.tolist()) if sure > VISIBLE
    }
    for chain in HUMAN_CHAINS if len(points) == HUMAN_JOINTS else ():
        for start, end in pairwise(chain):
            if start in seen and end in seen:
                pen.line((seen[start], seen[end]), colour, line)
    for centre in seen.values():
        pen.circle(centre, line + 1, "white")


def _stamp(canvas: NDArray[np.uint8], label: NDArray[np.uint8], *, left: int, bottom: int) -> None:
    """Put a label above a box's corner, moved as far as it takes to stay in the frame."""
    label = label[: canvas.shape[0], : canvas.shape[1]]
    top = max(0, min(bottom, canvas.shape[0]) - label.shape[0])
    left = max(0, min(left, canvas.shape[1] - label.shape[1]))
    canvas[top : top + label.shape[0], left : left + label.shape[1]] = label
