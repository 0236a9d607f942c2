"""A served detector's AP on a COCO annotation file, by pycocotools."""

import contextlib
import io
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxcar.client import Client
from boxcar.contract.errors import InvalidInputError
from boxcar.results.detections import Detections
from boxcar_cli.tools.evaluation.categories import match_categories
from boxcar_cli.tools.evaluation.dataset import Dataset, Record

SCORE, IOU, MAX_DETECTIONS = 0.001, 0.65, 100
BATCHES_AHEAD = 2

log = logging.getLogger("boxcar")


@dataclass(frozen=True)
class Accuracy:
    """Over the categories that the model has. Mask AP needs masks in both the model and the file."""

    box_ap: float
    box_ap50: float
    mask_ap: float | None
    mask_ap50: float | None
    images: int
    categories: int


def evaluate(
    client: Client,
    dataset: Dataset,
    *,
    score: float = SCORE,
    iou: float = IOU,
    max_detections: int | None = None,
    on_image: Callable[[], object] = lambda: None,
) -> Accuracy:
    info = client.info
    categories = match_categories(info.labels, dataset.names)
    scored = sorted(set(categories.values()))
    if not scored or not dataset.truth.getAnnIds(imgIds=list(dataset.paths), catIds=scored):
        raise InvalidInputError("no annotation of the listed images belongs to any of the model's classes")
    if max_detections is None:
        max_detections = min(MAX_DETECTIONS, int(info.defaults["max_detections"]))
    masks = bool(info.mask_size) and dataset.has_masks
    rules = {"score": score, "iou": iou, "max_detections": max_detections, "masks": masks}
    if info.mask_size and not masks:
        log.warning("mask AP is left out, since not every annotation has a segmentation")
    records = []
    for image, found in zip(dataset.paths, _detect(client, [*dataset.paths.values()], rules), strict=True):
        dataset.check_size(image, found.size_hw)
        records += _records(image, found, categories)
        on_image()
    box_ap, box_ap50 = average_precisions(dataset.truth, records, "bbox", scored)
    mask_ap, mask_ap50 = average_precisions(dataset.truth, records, "segm", scored) if masks else (None, None)
    return Accuracy(box_ap, box_ap50, mask_ap, mask_ap50, len(dataset.paths), len(scored))


def _detect(client: Client, paths: Sequence[Path], rules: Record) -> Iterator[Detections]:
    ahead: deque[Future[list[Detections]]] = deque()
    size = client.info.max_batch
    for start in range(0, len(paths), size):
        ahead.append(
            client.submit(paths[start : start + size], class_agnostic=False, multi_label=False, **rules)
        )
        if len(ahead) > BATCHES_AHEAD:
            yield from ahead.popleft().result()
    for future in ahead:
        yield from future.result()


def _records(image: Any, found: Detections, categories: Mapping[int, int]) -> list[Record]:
    found = found[[row for row, class_id in enumerate(found.class_ids.tolist()) if class_id in categories]]
    rows = zip(found.boxes_xyxy.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
    records = [
        {"image_id": image, "category_id": categories[i], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for (x1, y1, x2, y2), score, i in rows
    ]
    if found.box_masks is not None:
        for record, rle in zip(records, found.rles(), strict=True):
            record["segmentation"] = rle
    return records


def average_precisions(
    truth: COCO, records: list[Record], kind: str, categories: list[int]
) -> tuple[float, float]:
    """Over IoU 0.5 to 0.95, and at 0.5."""
    if not records:
        return 0.0, 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        scoring = COCOeval(truth, truth.loadRes(records), kind)
        scoring.params.catIds = categories
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return float(scoring.stats[0]), float(scoring.stats[1])
