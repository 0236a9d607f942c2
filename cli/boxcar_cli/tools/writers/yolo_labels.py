"""Results as YOLO's label files, to train on."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from boxcar.results.detections import Detections
from boxcar.results.drawing import VISIBLE
from boxcar.sources.stream import Result
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.paths import LabelPaths
from boxcar_cli.tools.writers.text import Write


@contextlib.contextmanager
def yolo_labels(outputs: Outputs, paths: LabelPaths, labels: Sequence[str]) -> Iterator[Write]:
    """A frame with no objects gets an empty file, which trainers take for background."""
    outputs.write(paths.names_file, yaml.safe_dump({"names": dict(enumerate(labels))}, allow_unicode=True))
    yield lambda result: outputs.write(paths.of(result.source, result.frame), _text(result))


def _text(result: Result) -> str:
    rows = zip(result.detections.class_ids.tolist(), _shapes(result.detections), strict=True)
    return "".join(f"{class_id} {' '.join(f'{n:.6g}' for n in shape.round(6))}\n" for class_id, shape in rows)


def _shapes(found: Detections) -> Sequence[NDArray[Any]]:
    """In fractions of the frame: an outline, a rotated box's corners, or a box and any keypoints."""
    size = np.array(found.size_hw[::-1], float)
    corners = (found.boxes_xyxy.reshape(-1, 2, 2) / size).clip(0, 1)
    if found.box_masks is not None:
        outlines = (
            (_joined(pieces) + 0.5) / size if pieces else box[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
            for pieces, box in zip(found.polygons(), corners, strict=True)
        )
        return [outline.ravel() for outline in outlines]
    if found.boxes_cxcywha is not None:
        return list((found.corners() / size).clip(0, 1).reshape(-1, 8))
    boxes = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
    if found.keypoints is None:
        return list(boxes)
    return [np.append(box, _points(points, size)) for box, points in zip(boxes, found.keypoints, strict=True)]


def _points(keypoints: NDArray[np.float32], size: NDArray[Any]) -> NDArray[Any]:
    """A point is x, y and 2 where it is seen in the frame, and three zeros where it is not."""
    places = keypoints[:, :2] / size
    seen = (keypoints[:, 2] > VISIBLE) & (places >= 0).all(axis=1) & (places <= 1).all(axis=1)
    return np.where(seen[:, None], np.column_stack([places, np.full(len(places), 2)]), 0)


def _joined(pieces: Sequence[NDArray[np.int32]]) -> NDArray[Any]:
    """The format has one outline for an object, so its pieces are tied together by paths of no width."""
    rings = [np.vstack([piece, piece[:1]]) for piece in pieces]
    return pieces[0] if len(pieces) == 1 else np.vstack([*rings, *(ring[:1] for ring in rings[-2:0:-1])])
