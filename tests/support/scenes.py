"""Simulated scenes with known identities, recorded ones in MOT's format, and their score.

It needs only NumPy and SciPy, so that benchmarks/tracking.py can run it beside other trackers.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

SIZE_HW = 720, 1280


class Shot(NamedTuple):
    """One frame: what a detector gave, and the truth."""

    time_s: float
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    true_boxes: np.ndarray
    true_ids: np.ndarray
    size_hw: tuple[int, int] = SIZE_HW


class Setting(NamedTuple):
    objects: int = 12
    fps: float = 30
    seconds: float = 10
    speed: float = 2
    """In widths a second, as is `turning`."""
    turning: float = 0.5
    aspect: float = 2.5
    noise: float = 0.04
    missed: float = 0.08
    dropped: float = 0
    clutter: float = 0.5
    """False boxes in a frame."""
    shake: float = 0
    """The camera's sway, in pixels."""
    flicker: float = 0
    """The share of boxes with a wrong label."""
    bounces: bool = False
    """Whether objects turn back at the frame's edges."""


SETTINGS = {
    "street": Setting(),
    "clean": Setting(noise=0.015, missed=0.02, clutter=0, turning=0),
    "crowd": Setting(objects=45, speed=1.2, seconds=6),
    "traffic": Setting(aspect=0.6, speed=4, turning=0.3, flicker=0.2, objects=20),
    "sport": Setting(speed=4, turning=5, bounces=True),
    "poor detector": Setting(noise=0.09, missed=0.25, clutter=3),
    "dropped frames": Setting(dropped=0.6, seconds=15),
    "5 frames a second": Setting(fps=5, seconds=30),
    "hand-held camera": Setting(shake=25),
    "room": Setting(objects=8, speed=1, turning=1, bounces=True),
}


def simulate(setting, seed):
    """Objects come and go, hide one another, and fade for a while."""
    random, (height, width), count = np.random.default_rng(seed), SIZE_HW, setting.objects
    frames, step_s, limits = round(setting.seconds * setting.fps), 1 / setting.fps, np.array([width, height])
    sizes = random.uniform(25, 70, (count, 1)) * [1, setting.aspect] * random.uniform(0.85, 1.15, (count, 2))
    places = random.uniform(0.05, 0.95, (count, 2)) * limits
    speeds = random.normal(0, setting.speed, (count, 2)) * [1, 0.4] * sizes[:, :1]
    born = np.where(random.random(count) < 0.5, 0, random.integers(0, frames * 0.7, count))
    faded_from = random.uniform(0, setting.seconds, count)
    faded_until, quality = faded_from + random.uniform(0.2, 1, count), random.uniform(0.65, 0.95, count)
    shots = []
    for frame in range(frames):
        time_s, there = frame * step_s, born <= frame
        speeds += random.normal(0, setting.turning * step_s**0.5, (count, 2)) * sizes[:, :1] * there[:, None]
        if setting.bounces:
            speeds = np.where(places < 0, abs(speeds), np.where(places > limits, -abs(speeds), speeds))
        places += speeds * step_s * there[:, None]
        centres = places + setting.shake * np.sin(time_s * np.array([5.0, 7.3]))
        ids = np.flatnonzero(there & ((centres > 0) & (centres < limits)).all(axis=1))
        truth = np.hstack([centres - sizes / 2, centres + sizes / 2])[ids].clip(0, np.tile(limits, 2))
        in_front = truth[:, None, 3] < truth[:, 3]
        hidden = (shared_areas(truth, truth) * in_front).max(axis=1, initial=0) / sizes[ids].prod(axis=1)
        faded = (faded_from[ids] < time_s) & (time_s < faded_until[ids])
        scores = quality[ids] * (1 - 0.8 * hidden) * np.where(faded, 0.25, 1) + random.normal(
            0, 0.05, len(ids)
        )
        errors = random.standard_t(6, truth.shape) * setting.noise * (1 + hidden[:, None])
        boxes = truth + errors.clip(-0.4, 0.4) * np.tile(truth[:, 2:] - truth[:, :2], 2)
        boxes = boxes.clip(0, np.tile(limits, 2))
        seen = (scores > 0.1) & (hidden < 0.7) & (random.random(len(ids)) > setting.missed)
        corners = random.uniform(0, 1, (random.poisson(setting.clutter), 2)) * limits
        false = np.hstack([corners, corners + sizes[random.integers(0, count, len(corners))]])
        boxes = np.vstack([boxes[seen], false])
        scores = np.append(scores[seen].clip(0, 1), random.uniform(0.1, 0.6, len(false)))
        order, class_ids = np.argsort(-scores), random.random(len(scores)) < setting.flicker
        if random.random() >= setting.dropped:
            shots.append(Shot(time_s, boxes[order], scores[order], class_ids.astype(int), truth, ids))
    return shots


def recorded(folder, fps=25, size_hw=(480, 640)):
    found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
    for table in (found, truth):
        table[:, 4:6] += table[:, 2:4]
    shots = []
    for frame in range(1, int(truth[:, 0].max()) + 1):
        rows, true = found[found[:, 0] == frame], truth[truth[:, 0] == frame]
        class_ids = np.zeros(len(rows), int)
        shots.append(
            Shot(
                frame / fps,
                rows[:, 2:6],
                rows[:, 6],
                class_ids,
                true[:, 2:6],
                true[:, 1].astype(int),
                size_hw,
            )
        )
    return shots


def shared_areas(boxes, others):
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return sides.clip(0).prod(axis=-1)


def ious(boxes, others):
    shared = shared_areas(boxes, others)
    areas, other_areas = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    return shared / (areas[:, None] + other_areas - shared)


def idf1(shots, tracked):
    """Ristani et al.'s identity F1 at an IoU of 0.5. `tracked` has boxes and their ids for each shot."""
    most_true = max(shot.true_ids.max(initial=0) for shot in shots)
    agreement = np.zeros((most_true + 1, max(ids.max(initial=0) for _, ids in tracked) + 1))
    total = 0
    for shot, (boxes, ids) in zip(shots, tracked, strict=True):
        agreement[np.ix_(shot.true_ids, ids[ids >= 0])] += ious(shot.true_boxes, boxes[ids >= 0]) >= 0.5
        total += len(shot.true_ids) + (ids >= 0).sum()
    return 2 * agreement[linear_sum_assignment(agreement, maximize=True)].sum() / total


def detections_of(boxes, scores=0.9, class_ids=0, size_hw=SIZE_HW):
    from boxcar import Detections

    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    class_ids = np.broadcast_to(class_ids, len(boxes)).astype(np.int32)
    return Detections(
        boxes_xyxy=boxes,
        scores=np.broadcast_to(scores, len(boxes)).astype(np.float32),
        class_ids=class_ids,
        labels=np.array(["car", "truck", "person"], object)[class_ids],
        size_hw=size_hw,
    )
