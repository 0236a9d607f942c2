"""A served detector's accuracy on a labelled data set."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boxcar.client import Client
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.transport.option_text import OTHER_CLASSES
from boxcar_cli.tools.evaluation.categories import match_categories
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.labelled import Record
from boxcar_cli.tools.evaluation.matching import Curve, Matches

SCORE, IOU, MAX_DETECTIONS = 0.001, 0.65, 100
BATCHES_AHEAD = 2

log = logging.getLogger("boxcar")


@dataclass(frozen=True)
class ClassAccuracy:
    """Precision, recall and F1 are of boxes at IoU 0.5, above the threshold that gives the highest F1."""

    label: str
    class_id: int
    category: str
    instances: int
    box_ap: float
    box_ap50: float
    mask_ap: float | None
    mask_ap50: float | None
    threshold: float | None
    """None if the model finds no instance."""
    precision: float
    recall: float
    f1: float
    curve: Curve = field(repr=False, compare=False)


@dataclass(frozen=True)
class Accuracy:
    """Over the categories that the model has. Mask AP needs masks in both the model and the file."""

    box_ap: float
    box_ap50: float
    mask_ap: float | None
    mask_ap50: float | None
    images: int
    categories: int
    best_score: str = field(repr=False)
    """The value of `--score` that applies each class's threshold."""
    per_class: tuple[ClassAccuracy, ...] = field(repr=False)
    """The classes that have instances."""


def evaluate(
    client: Client,
    dataset: Dataset,
    *,
    score: float | Mapping[str, float] = SCORE,
    iou: float = IOU,
    max_detections: int | None = None,
    on_image: Callable[[], object] = lambda: None,
    **options: Any,
) -> Accuracy:
    """`options` are further ones of the client's, such as `tile`."""
    info = client.info
    categories = match_categories(info.labels, dataset.names, dataset.used)
    scored = sorted(categories.values())
    if not dataset.used.intersection(scored):
        raise InvalidInputError("no annotation of the listed images belongs to any of the model's classes")
    floors = {OTHER_CLASSES: SCORE, **score} if isinstance(score, Mapping) else {OTHER_CLASSES: score}
    masks = bool(info.mask_size) and dataset.has_masks
    if info.mask_size and not masks:
        log.warning("mask AP is left out, since not every annotation has a segmentation")
    rules = {
        "score": floors if len(floors) > 1 else floors[OTHER_CLASSES],
        "iou": iou,
        "masks": masks,
        **options,
    }
    rules["max_detections"] = max_detections or (None if options.get("tile") else _capacity(info, dataset))
    records = []
    for image, found in zip(dataset.paths, _detect(client, [*dataset.paths.values()], rules), strict=True):
        dataset.check_size(image, found.size_hw)
        records += _records(image, found, categories)
        on_image()

    boxes = Matches(dataset.truth, records, "bbox", scored)
    outlines = Matches(dataset.truth, records, "segm", scored) if masks else None

    def precisions(*chosen: int) -> tuple[float, float, float | None, float | None]:
        mask_ap, mask_ap50 = outlines.average_precisions(*chosen) if outlines else (None, None)
        return *boxes.average_precisions(*chosen), mask_ap, mask_ap50

    def of_class(class_id: int, category: int) -> ClassAccuracy:
        label, curve = info.labels[class_id], boxes.curve(category)
        best = curve.best(floors.get(label, floors.get(str(class_id), floors[OTHER_CLASSES])))
        name = dataset.names[category]
        return ClassAccuracy(label, class_id, name, curve.instances, *precisions(category), *best, curve)

    per_class = tuple(
        of_class(i, category) for i, category in sorted(categories.items()) if category in dataset.used
    )
    return Accuracy(
        *precisions(), len(dataset.paths), len(scored), _score_text(per_class, info.labels), per_class
    )


def _capacity(info: ModelInfo, dataset: Dataset) -> int:
    """COCO's 100 detections a picture, unless a picture of the data set holds more objects than that."""
    limit = int(info.defaults["max_detections"])
    if dataset.most_objects > limit:
        log.warning(
            "a picture has %d objects and the model gives %d at most; build it with more --max-detections",
            dataset.most_objects,
            limit,
        )
    return limit if dataset.most_objects > MAX_DETECTIONS else min(limit, MAX_DETECTIONS)


def _score_text(per_class: Sequence[ClassAccuracy], labels: Sequence[str]) -> str:
    """A class is named by its id where its label would not be read back as that class alone."""

    def name(label: str, class_id: int) -> str:
        is_plain = label == label.strip() != OTHER_CLASSES and "," not in label and label.isprintable()
        return label if is_plain and not label.startswith("-") and labels.count(label) == 1 else str(class_id)

    found = (each for each in per_class if each.threshold is not None)
    return ",".join(f"{name(each.label, each.class_id)}={each.threshold}" for each in found)


def _detect(client: Client, paths: Sequence[Path], rules: Record) -> Iterator[Detections]:
    ahead: deque[Future[list[Detections]]] = deque()
    size = client.info.max_batch
    for start in range(0, len(paths), size):
        ahead.append(client.submit(paths[start : start + size], class_agnostic=False, **rules))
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
