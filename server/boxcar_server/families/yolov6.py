"""[B, A, 5 + classes]: YOLOv5's columns, one row a cell. From release 2.0 on, the objectness is always 1."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import activation_for, are_decoded, box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_three_a_cell
from boxcar_server.families.rows import find_rows_with_objectness, lack_objectness
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    rows = find_rows_with_objectness(sample)
    if rows is None or "prototypes" in rows.roles or lack_objectness(rows):
        return None
    boxes = rows.values[:, :4]
    if not are_decoded(boxes, sample) or are_three_a_cell(len(boxes), sample):
        return None
    likely = bool((rows.values[:, 4] == 1).all())
    return Match(
        rows.roles,
        rows.values.shape[1] - 5,
        likely,
        box_layout(boxes, sample) | activation_for(rows.values[:, 5:]),
        conventional=likely,
    )


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows = outputs["rows"]
    return Head(boxes=rows[..., :4], objectness=rows[..., 4:5], scores=rows[..., 5:])


FAMILY = Family("yolov6", "YOLOv6", match, read)
