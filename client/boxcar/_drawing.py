"""Detections drawn on their frame."""

import colorsys
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from boxcar._masks import PastedMask

if TYPE_CHECKING:
    from boxcar._detections import Detections

Colour = tuple[int, int, int]

MASK_OPACITY = 0.45
VISIBLE = 0.5
"""The confidence above which a keypoint is drawn."""
HUMAN_JOINTS = 17
HUMAN_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
"""COCO's person keypoints, joined up as face, arms, legs and sides."""


def annotate(
    frame: NDArray[np.uint8], detections: "Detections", masks: Iterable[PastedMask]
) -> NDArray[np.uint8]:
    """Draw on a copy. Lines and text grow with the frame, and the best scores' labels end up on top."""
    canvas = frame.copy()
    scale = sum(detections.size_hw) / 1120
    line = max(1, round(2 * scale))
    colours = [_colour(class_id) for class_id in detections.class_ids.tolist()]
    boxes = detections.boxes_xyxy.round().astype(int).tolist()
    for mask, colour in zip(masks, colours, strict=False):
        _tint(canvas[mask.rows, mask.columns], mask.window(), colour)
    for (left, top, right, bottom), colour in zip(boxes, colours, strict=True):
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), colour, line)
    if detections.keypoints is not None:
        for points, colour in zip(detections.keypoints, colours, strict=True):
            _draw_keypoints(canvas, points, colour, line)
    for row in reversed(range(len(detections))):
        text = f"{detections.labels[row]} {detections.scores[row]:.2f}"
        tag = _tag(text, colours[row], max(10, round(13 * scale)))
        _stamp(canvas, tag, left=boxes[row][0] - line // 2, bottom=boxes[row][1])
    return canvas


def _colour(class_id: int) -> Colour:
    """Steps of the golden ratio keep the hues of neighbouring classes far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.55 + class_id * 0.618034) % 1, 0.75, 255)
    return round(red), round(green), round(blue)


def _tint(window: NDArray[np.uint8], inside: NDArray[np.bool_], colour: Colour) -> None:
    if window.size:
        blend = np.column_stack([np.eye(3) * (1 - MASK_OPACITY), np.multiply(colour, MASK_OPACITY)])
        cv2.copyTo(cv2.transform(window, blend), cv2.transpose(inside.T.view(np.uint8)), window)


def _draw_keypoints(
    canvas: NDArray[np.uint8], points: NDArray[np.float32], colour: Colour, line: int
) -> None:
    seen = {
        index: (round(x), round(y)) for index, (x, y, sure) in enumerate(points.tolist()) if sure > VISIBLE
    }
    for chain in HUMAN_CHAINS if len(points) == HUMAN_JOINTS else ():
        for start, end in pairwise(chain):
            if start in seen and end in seen:
                cv2.line(canvas, seen[start], seen[end], colour, line, cv2.LINE_AA)
    for centre in seen.values():
        cv2.circle(canvas, centre, line + 1, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)


@lru_cache(maxsize=512)
def _tag(text: str, colour: Colour, size: int) -> NDArray[np.uint8]:
    font, margin = ImageFont.load_default(size), size // 4
    text = " ".join(text.split())
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + margin + 1), colour)
    bright = np.dot(colour, (0.299, 0.587, 0.114)) > 135
    ImageDraw.Draw(tag).text((margin, 0), text, "black" if bright else "white", font)
    return np.asarray(tag)


def _stamp(canvas: NDArray[np.uint8], tag: NDArray[np.uint8], *, left: int, bottom: int) -> None:
    """Put a tag above a box's corner, moved as far as it takes to stay in the frame."""
    tag = tag[: canvas.shape[0], : canvas.shape[1]]
    top = max(0, min(bottom, canvas.shape[0]) - tag.shape[0])
    left = max(0, min(left, canvas.shape[1] - tag.shape[1]))
    canvas[top : top + tag.shape[0], left : left + tag.shape[1]] = tag
