"""The photos of a trial, and how well a detector does on one."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.pictures import pixels_of
from boxcar_build.importers.onnx.preprocessing.detecting import Objects
from boxcar_build.samples import stock_photo

SAME_OBJECT_IOU = 0.6
CONFIDENT = 0.3
CONTENTS = {
    "motorcycle_left.png": {"motorcycle": (115, 70, 690, 450)},
    "coffee.png": {"cup": (170, 18, 412, 302), "spoon": (325, 65, 425, 325)},
    "chelsea.png": {"cat": (0, 0, 430, 300)},
    "astronaut.png": {"person": (15, 15, 365, 511)},
    "camera.png": {"person": (0, 62, 315, 508)},
}
"""What the built-in photos show, and where."""


class Photo(NamedTuple):
    name: str
    pixels: NDArray[np.uint8]
    contents: dict[str, NDArray[np.float64]] | None = None
    """Known only of the built-in photos."""


class Sighting(NamedTuple):
    score: float
    class_id: int


class Performance(NamedTuple):
    points: float
    sightings: dict[str, Sighting]
    """Of the photo's known contents."""


@functools.cache
def built_in_photos() -> tuple[Photo, ...]:
    """Each comes again as if from further away, which is where a wrong pre-processing tells most."""
    near, far = [], []
    for name, boxes in CONTENTS.items():
        pixels = pixels_of(stock_photo(name))
        rows, columns = pixels.shape[0] // 3, pixels.shape[1] // 3
        padded = np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), constant_values=114)
        near.append(Photo(name, pixels, {kind: np.array(box, float) for kind, box in boxes.items()}))
        far.append(
            Photo(name, padded, {kind: np.add(box, (columns, rows) * 2) for kind, box in boxes.items()})
        )
    return (*near, *far)


def performance(photo: Photo, found: Objects, in_mirror: Objects) -> Performance:
    """Wrong pixels can score high, but seldom on the same objects in a photo and in its mirror image."""
    if max(found.scores.max(initial=0), in_mirror.scores.max(initial=0)) > 1.01:
        return Performance(-1, {})
    width = photo.pixels.shape[1]
    mirrored = in_mirror._replace(
        boxes_xyxy=in_mirror.boxes_xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0] * 2
    )
    agreement = (_confirmed(found, mirrored) + _confirmed(mirrored, found)) / 2
    if photo.contents is None:
        return Performance(agreement, {})
    points, sightings = 0.0, {}
    for kind, box in photo.contents.items():
        pair = [_best_at(box, objects) for objects in (found, mirrored)]
        points += (pair[0].score + pair[1].score) / 2
        sightings[kind] = min(pair)
    return Performance(points + (agreement if points > CONFIDENT else min(agreement, 0)), sightings)


def _confirmed(objects: Objects, others: Objects) -> float:
    """The squared scores of the objects that the others hold too, less those of the rest."""
    same = (_ious(objects.boxes_xyxy, others.boxes_xyxy) > SAME_OBJECT_IOU) & (
        objects.classes[:, None] == others.classes
    )
    signs = np.where((same & (others.scores > CONFIDENT)).any(axis=1), 1, -1)
    return float(np.sum(signs * objects.scores**2, where=objects.scores > CONFIDENT))


def _best_at(box: NDArray[np.float64], objects: Objects) -> Sighting:
    there = _ious(box[None], objects.boxes_xyxy)[0] > SAME_OBJECT_IOU
    sightings = map(Sighting, objects.scores[there].tolist(), objects.classes[there].tolist())
    return max(sightings, default=Sighting(0, -1))


def _ious(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    ious: NDArray[Any] = shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
    return ious
