"""Results as JSON lines and as COCO results."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from boxcar.results.records import detection_records, frame_record
from boxcar.sources.stream import Result
from boxcar_cli.tools.evaluation.categories import coco_category_ids
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.text import Write, appending

compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@contextlib.contextmanager
def json_lines(outputs: Outputs, path: Path) -> Iterator[Write]:
    def write(result: Result) -> None:
        record = frame_record(
            result.detections, source=result.source, frame=result.frame, time_s=result.time_s
        )
        append(compact(record) + "\n")

    with appending(outputs, path) as append:
        yield write


@contextlib.contextmanager
def coco_results(
    outputs: Outputs, path: Path, labels: Sequence[str], image_ids: dict[str, int | str]
) -> Iterator[Write]:
    """One JSON array, written as results come. `image_ids` has the pictures; the rest are videos."""
    category_ids = coco_category_ids(labels)
    separator = "\n"

    def write(result: Result) -> None:
        nonlocal separator
        is_picture = result.source in image_ids and not result.frame
        image_id = image_ids[result.source] if is_picture else f"{result.source}:{result.frame}"
        records = [_coco_record(image_id, row, category_ids) for row in detection_records(result.detections)]
        if records:
            append(separator + ",\n".join(map(json.dumps, records)))
            separator = ",\n"

    with appending(outputs, path) as append:
        append("[")
        try:
            yield write
        finally:
            append("\n]\n")


def image_ids_of(pictures: Sequence[str]) -> dict[str, int | str]:
    """The number that names each file, as in COCO itself. Unless all have their own, the names."""
    stems = [PurePath(name).stem for name in pictures]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    ids: Sequence[int | str] = numbers if len(set(numbers)) == len(pictures) else pictures
    return dict(zip(pictures, ids, strict=True))


def _coco_record(image_id: int | str, found: dict[str, Any], category_ids: dict[int, int]) -> dict[str, Any]:
    left, top, right, bottom = found["box_xyxy"]
    record = {
        "image_id": image_id,
        "category_id": category_ids.get(found["class_id"], found["class_id"]),
        "bbox": [left, top, round(right - left, 3), round(bottom - top, 3)],
        "score": found["score"],
    }
    if "mask" in found:
        record["segmentation"] = found["mask"]
    if "keypoints" in found:
        record["keypoints"] = [value for point in found["keypoints"] for value in point]
    return record
