"""[B, 4 + classes + 1, A]: YOLOv8's head, ending in each box's angle, in radians clockwise on screen."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import yolov8
from boxcar_server.families.evidence import are_probabilities, box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_one_a_cell
from boxcar_server.families.rows import ends_in_angle, is_rotated
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.defaults import Defaults


def match(sample: Sample) -> Match | None:
    rows = yolov8.find_dense_rows(sample)
    if rows is None or "prototypes" in rows.roles or not are_probabilities(rows.values[:, 4:-1]):
        return None
    count, classes = len(rows.values), rows.values.shape[1] - 5
    if not are_one_a_cell(count, sample) or not (is_rotated(sample) or ends_in_angle(rows)):
        return None
    # With one class, an angle in 0..1 looks like the class score that follows an objectness.
    counted = sample.classes == classes and (classes > 1 or sample.is_columns_first(rows.roles["rows"]))
    likely = is_rotated(sample) or counted or not are_probabilities(rows.values[:, -1])
    head = {**box_layout(rows.values[:, :4], sample), "box_format": "cxcywh", "rotated": True}
    condition = "if its last column is each box's angle in radians"
    return Match(yolov8.columns_first(rows, sample), classes, likely, head, condition=condition)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows = outputs["rows"].transpose(0, 2, 1)
    return Head(boxes=rows[..., :4], scores=rows[..., 4:-1], angles=rows[..., -1:])


FAMILY = Family("yolo-obb", "YOLOv8, 11 and 26 OBB", match, read, defaults=Defaults(iou_threshold=0.7))
