"""[B, 4 + classes + coefficients, A]: a box and its class scores, with no objectness."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import (
    activation_for,
    are_decoded,
    are_scores,
    box_layout,
    has_stray_columns,
)
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_one_a_cell, are_three_a_cell
from boxcar_server.families.rows import Rows, find_rows, is_rotated, lack_objectness, trailing_columns
from boxcar_server.families.tensor import Tensor
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    rows = find_dense_rows(sample)
    if rows is None or is_rotated(sample):
        return None
    scores = rows.values[:, 4:]
    if not are_scores(scores, sample) or has_stray_columns(scores, sample):
        return None
    count, classes = scores.shape
    # Rows first is how YOLOX and YOLOv6 come, whose first score is an objectness.
    own_layout = sample.is_columns_first(rows.roles["rows"]) and (scores[:, 0] != 1).any()
    plain = classes in (1, sample.classes) or lack_objectness(rows) or own_layout
    head = box_layout(rows.values[:, :4], sample) | activation_for(scores)
    return Match(columns_first(rows, sample), classes, bool(plain) and are_one_a_cell(count, sample), head)


def find_dense_rows(sample: Sample) -> Rows | None:
    """Decoded rows that are not three for each cell, as YOLOv5's are."""
    rows = find_rows(sample)
    if rows is None or are_three_a_cell(len(rows.values), sample):
        return None
    return rows if are_decoded(rows.values[:, :4], sample) else None


def columns_first(rows: Rows, sample: Sample) -> dict[str, str | Tensor]:
    return {**rows.roles, "rows": sample.tensors[rows.roles["rows"]].transpose(0, 2, 1)}


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows, end = outputs["rows"], 4 + len(spec.labels)
    trailing = outputs["prototypes"].shape[1] if "prototypes" in outputs else 3 * (spec.head.keypoints or 0)
    if rows.shape[1] == end + trailing:  # a stored graph may have its rows first
        rows = rows.transpose(0, 2, 1)
    return Head(boxes=rows[..., :4], scores=rows[..., 4:end], **trailing_columns(rows, outputs, spec))


FAMILY = Family("yolov8", "YOLOv8, v9, 11, 12 and 26, and their -seg", match, read)
