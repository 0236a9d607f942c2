"""Detections matched with the truth by pycocotools, and what follows for each category."""

import contextlib
import io
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxcar_cli.tools.evaluation.labelled import Record


@dataclass(frozen=True)
class Curve:
    """One category at IoU 0.5. Entry n holds for a threshold just under `scores[n]`, which fall."""

    instances: int
    scores: NDArray[np.float64]
    precisions: NDArray[np.float64]
    recalls: NDArray[np.float64]

    def best(self, floor: float) -> tuple[float | None, float, float, float]:
        """The threshold with the highest F1, and its precision, recall and F1. None if nothing is right.

        Nothing is known of scores under `floor`.
        """
        if not self.recalls.any():
            return None, 0.0, 0.0, 0.0
        f1s = 2 * self.precisions * self.recalls / (self.precisions + self.recalls).clip(1e-12)
        at = int(f1s.argmax())
        threshold = _between(np.append(self.scores, floor)[at + 1], self.scores[at])
        return threshold, float(self.precisions[at]), float(self.recalls[at]), float(f1s[at])


class Matches:
    """`kind` is "bbox" or "segm". Every record counts, since the request has capped them already."""

    def __init__(self, truth: COCO, records: list[Record], kind: str, categories: list[int]) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            scoring = COCOeval(truth, truth.loadRes(records) if records else COCO(), kind)
            scoring.params.catIds, scoring.params.maxDets = categories, [len(records)]
            scoring.params.areaRng, scoring.params.areaRngLbl = [[0, np.inf]], ["all"]
            scoring.evaluate()
            scoring.accumulate()
        self._precisions = dict(zip(scoring.params.catIds, scoring.eval["precision"].T[0, 0], strict=True))
        by_category = itertools.groupby(filter(None, scoring.evalImgs), lambda image: image["category_id"])
        self._images = {category: list(images) for category, images in by_category}

    def average_precisions(self, *categories: int) -> tuple[float, float]:
        """Over IoU 0.5 to 0.95, and at 0.5. With no category given, the mean of all that have instances."""
        chosen = [self._precisions[category] for category in categories or self._precisions]
        precisions = np.array([each for each in chosen if each.min() >= 0])
        return round(float(precisions.mean()), 9), round(float(precisions[..., 0].mean()), 9)

    def curve(self, category: int) -> Curve:
        images = self._images[category]
        instances = sum(int(np.count_nonzero(image["gtIgnore"] == 0)) for image in images)
        counted = ~np.concatenate([image["dtIgnore"][0] for image in images]).astype(bool)
        scores = np.concatenate([image["dtScores"] for image in images])[counted]
        hits = np.concatenate([image["dtMatches"][0] for image in images])[counted] > 0
        order = np.argsort(-scores, kind="stable")
        scores, found = scores[order], hits[order].cumsum()
        (ends,) = np.diff(scores, append=-1).nonzero()  # no threshold parts equal scores
        return Curve(instances, scores[ends], found[ends] / (ends + 1), found[ends] / instances)


def _between(low: float, high: float) -> float:
    """A short number that keeps `high` and drops `low`, in the server's FP32."""
    middles = (round(float(low + high) / 2, digits) for digits in range(2, 9))
    return next((each for each in middles if low < np.float32(each) < high), float(low))
