"""[B, K, 6 + extras]: final rows of corners, score and class, which need no NMS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_class_ids, are_probabilities, box_layout, too_few_labels
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_on_grids
from boxcar_server.families.rows import find_rows, trailing_columns
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec

MOST_QUERIES = 1000


def match(sample: Sample) -> Match | None:
    rows = find_rows(sample)
    if rows is None or rows.values.shape[1] < 6:
        return None
    scores, class_ids = rows.values[:, 4], rows.values[:, 5]
    points, spare = divmod(rows.values.shape[1] - 6, 3)
    if spare or not are_probabilities(scores) or not are_class_ids(class_ids):
        return None
    if points and not are_probabilities(rows.values[:, 8::3]):
        return None
    layout, fault = box_layout(rows.values[:, :4], sample), too_few_labels(class_ids, sample)
    # DeepStream-Yolo exports the same columns for every cell of the grids, still to be suppressed.
    dense = (are_on_grids(len(scores), sample) or len(scores) > MOST_QUERIES) and bool(
        np.any(np.diff(scores) > 0)
    )
    head: dict[str, Any] = {**layout, "box_format": "xyxy", "suppress": dense, "keypoints": points or None}
    if sample.metadata.get("head") == "RTDETRDecoder":
        return Match(rows.roles, None, True, {**head, "box_format": "cxcywh"}, {"resize": "stretch"}, fault)
    likely = sample.metadata.get("end2end") == "True" or layout["box_format"] != "cxcywh"
    return Match(rows.roles, None, likely, head, fault=fault)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows = outputs["rows"]
    extras = trailing_columns(rows, outputs, spec)
    return Head(boxes=rows[..., :4], scores=rows[..., 4:5], class_ids=rows[..., 5:6], **extras)


FAMILY = Family("yolov10", "YOLOv10, and YOLO26 end to end", match, read)
