"""[B, 4 + classes + coefficients, A]: a box and its class scores, with no objectness."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_scores, box_layout, grid_strides
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import find_rows, trailing_columns
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec


def match(sample: Sample) -> Match | None:
    """Re-exporters write [B, A, columns]. With boxes in 0..1 it fits both ways, and classes are the fewer."""
    found = [each for transposed in (True, False) if (each := _match(sample, transposed))]
    return min(found, key=lambda each: (not each.likely, each.columns), default=None)


def _match(sample: Sample, transposed: bool) -> Match | None:
    rows = find_rows(sample, transposed=transposed)
    if rows is None or not are_scores(rows.values[:, 4:], sample):
        return None
    _, first, second = sample.outputs[rows.roles["rows"]].shape
    if first == second and not transposed:  # `read` could not tell
        return None
    count, classes = len(rows.values), rows.values.shape[1] - 4
    on_grids = grid_strides(count, sample) is not None
    likely = (on_grids or count > classes) if transposed else (on_grids and classes == sample.classes)
    return Match(rows.roles, classes, likely, head=box_layout(rows.values[:, :4], sample))


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows, end = outputs["rows"], 4 + len(spec.labels)
    trailing = outputs["prototypes"].shape[1] if "prototypes" in outputs else 3 * (spec.head.keypoints or 0)
    if rows.shape[1] == end + trailing:
        rows = rows.transpose(0, 2, 1)
    return Head(boxes=rows[..., :4], scores=rows[..., 4:end], **trailing_columns(rows, outputs, spec))


FAMILY = Family("yolov8", "YOLOv8, v9, 11, 12 and 26, and their -seg", match, read)
