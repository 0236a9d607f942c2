"""[B, A, 5 + classes + coefficients]: a box, its objectness and its class scores."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import activation_for, are_class_ids, are_decoded, box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_three_a_cell
from boxcar_server.families.rows import find_rows_with_objectness, lack_objectness, trailing_columns
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    rows = find_rows_with_objectness(sample)
    if rows is None or (rows.values[:, 4] == 1).all():  # with one class, every box would score 1
        return None
    three_anchors = are_three_a_cell(len(rows.values), sample)
    if not are_decoded(rows.values[:, :4], sample) or (not three_anchors and lack_objectness(rows)):
        return None
    layout = box_layout(rows.values[:, :4], sample)
    # DeepStream-Yolo's rows of corners, score and class have the same shape as those of one class.
    likely = three_anchors and (layout["box_format"] == "cxcywh" or not are_class_ids(rows.values[:, 5]))
    classes = rows.values.shape[1] - 5
    return Match(
        rows.roles, classes, likely, layout | (activation_for(rows.values[:, 5:]) if classes > 1 else {})
    )


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows, classes = outputs["rows"], len(spec.labels)
    extras = trailing_columns(rows, outputs, spec)
    if classes == 1:  # training skips the class loss, so that column means nothing
        return Head(boxes=rows[..., :4], scores=rows[..., 4:5], **extras)
    return Head(boxes=rows[..., :4], objectness=rows[..., 4:5], scores=rows[..., 5 : 5 + classes], **extras)


FAMILY = Family("yolov5", "YOLOv5 and v7, and their -seg", match, read)
