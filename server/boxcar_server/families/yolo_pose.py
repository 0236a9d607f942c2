"""[B, 4 + classes + 3 * points, A]: YOLOv8's head, with x, y and confidence for each keypoint."""

from boxcar_server.families import yolov8
from boxcar_server.families.evidence import are_probabilities, box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import find_rows


def match(sample: Sample) -> Match | None:
    rows = find_rows(sample, transposed=True)
    if rows is None or "prototypes" in rows.roles:
        return None
    columns = rows.values[:, 4:]
    # The scores end at the first column that holds pixels.
    classes = next((index for index, column in enumerate(columns.T) if not are_probabilities(column)), 0)
    points, spare = divmod(columns.shape[1] - classes, 3)
    if not classes or spare or not are_probabilities(columns[:, classes + 2 :: 3]):
        return None
    return Match(rows.roles, classes, head={**box_layout(rows.values[:, :4], sample), "keypoints": points})


FAMILY = Family("yolo-pose", "YOLOv8, 11 and 26 pose", match, yolov8.read)
