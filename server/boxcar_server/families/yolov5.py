"""[B, A, 5 + classes + coefficients]: a box, its objectness and its class scores."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import box_layout, grid_strides
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import find_rows_with_objectness, trailing_columns
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    rows = find_rows_with_objectness(sample)
    if rows is None or (rows.values[:, 4] == 1).all():  # with one class, every box would score 1
        return None
    layout = box_layout(rows.values[:, :4], sample)
    three_anchors = grid_strides(len(rows.values), sample, per_cell=3) is not None
    likely = three_anchors and layout["box_format"] == "cxcywh"
    return Match(rows.roles, rows.values.shape[1] - 5, likely, head=layout)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows, classes = outputs["rows"], len(spec.labels)
    extras = trailing_columns(rows, outputs, spec)
    if classes == 1:  # training skips the class loss, so that column means nothing
        return Head(boxes=rows[..., :4], scores=rows[..., 4:5], **extras)
    return Head(boxes=rows[..., :4], objectness=rows[..., 4:5], scores=rows[..., 5 : 5 + classes], **extras)


FAMILY = Family("yolov5", "YOLOv5 and v7, and their -seg", match, read)
