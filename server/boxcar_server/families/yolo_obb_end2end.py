"""[B, K, 7]: final rows of centre, size, score, class and angle, which need no NMS."""

from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_class_ids, are_probabilities, box_layout, too_few_labels
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import find_rows, is_rotated
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    rows = find_rows(sample)
    if rows is None or rows.values.shape[1] != 7 or "prototypes" in rows.roles:
        return None
    scores, class_ids, angles = rows.values[:, 4:].T
    if not are_probabilities(scores) or not are_class_ids(class_ids) or np.any(np.diff(scores) > 0):
        return None
    if not is_rotated(sample) and (are_class_ids(angles) or np.abs(angles).max() > 2 * np.pi):
        return None
    head = {
        **box_layout(rows.values[:, :4], sample),
        "box_format": "cxcywh",
        "rotated": True,
        "suppress": False,
    }
    return Match(rows.roles, None, head=head, fault=too_few_labels(class_ids, sample))


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows = outputs["rows"]
    return Head(boxes=rows[..., :4], scores=rows[..., 4:5], class_ids=rows[..., 5:6], angles=rows[..., 6:])


FAMILY = Family("yolo-obb-end2end", "YOLO26 OBB end to end", match, read)
