"""Results as JSON lines and as COCO results."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from boxcar.sources.stream import Result
from boxcar_cli.tools.evaluation.categories import coco_category_ids
from boxcar_cli.tools.writers.paths import STDOUT

Write = Callable[[Result], None]


@contextlib.contextmanager
def json_lines(path: Path) -> Iterator[Write]:
    def write(result: Result) -> None:
        file.write(json.dumps(_frame_record(result), separators=(",", ":")) + "\n")
        file.flush()  # for whoever follows the file while a camera runs

    with _open(path) as file:
        yield write


@contextlib.contextmanager
def coco_results(path: Path, labels: Sequence[str], image_ids: dict[str, int | str]) -> Iterator[Write]:
    """One JSON array, written as results come. `image_ids` has the pictures; the rest are videos."""
    category_ids = coco_category_ids(labels)
    separator = "\n"

    def write(result: Result) -> None:
        nonlocal separator
        image_id = image_ids.get(result.source, f"{result.source}:{result.frame}")
        for found in _frame_record(result)["detections"]:
            file.write(separator + json.dumps({"image_id": image_id, **_coco_record(found, category_ids)}))
            separator = ",\n"

    with _open(path) as file:
        file.write("[")
        try:
            yield write
        finally:
            file.write("\n]\n")


def image_ids_of(pictures: Sequence[str]) -> dict[str, int | str]:
    """The number that names each file, as in COCO itself. Unless all have their own, the names."""
    stems = [PurePath(name).stem for name in pictures]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    ids: Sequence[int | str] = numbers if len(set(numbers)) == len(pictures) else pictures
    return dict(zip(pictures, ids, strict=True))


def _open(path: Path) -> contextlib.AbstractContextManager[TextIO]:
    return contextlib.nullcontext(sys.stdout) if path == STDOUT else path.open("w", encoding="utf-8")


def _frame_record(result: Result) -> dict[str, Any]:
    detections = result.detections
    columns: dict[str, list[Any]] = {
        "box_xyxy": _rounded(detections.boxes_xyxy, 3),
        "score": _rounded(detections.scores, 6),
        "class_id": detections.class_ids.tolist(),
        "label": detections.labels.tolist(),
    }
    if detections.box_masks is not None:
        columns["mask"] = detections.rles()
    if detections.keypoints is not None:
        columns["keypoints"] = _rounded(detections.keypoints, 3)
    height, width = detections.size_hw
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {
        "source": result.source,
        "frame": result.frame,
        "width": width,
        "height": height,
        "detections": rows,
    }


def _coco_record(found: dict[str, Any], category_ids: dict[int, int]) -> dict[str, Any]:
    left, top, right, bottom = found["box_xyxy"]
    record = {
        "category_id": category_ids.get(found["class_id"], found["class_id"]),
        "bbox": [left, top, round(right - left, 3), round(bottom - top, 3)],
        "score": found["score"],
    }
    if "mask" in found:
        record["segmentation"] = found["mask"]
    if "keypoints" in found:
        record["keypoints"] = [value for point in found["keypoints"] for value in point]
    return record


def _rounded(values: NDArray[np.float32], digits: int) -> list[Any]:
    return list(values.astype(np.float64).round(digits).tolist())
