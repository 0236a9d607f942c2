"""[B, 4 + classes + 3 * points, A]: YOLOv8's head, with x, y and confidence for each keypoint."""

from boxcar_server.families import yolov8
from boxcar_server.families.evidence import box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_one_a_cell
from boxcar_server.families.rows import are_points, count_keypoints, leading_probabilities, with_confidence
from boxcar_server.families.tensor import concatenate


def match(sample: Sample) -> Match | None:
    rows = yolov8.find_dense_rows(sample)
    if rows is None or "prototypes" in rows.roles:
        return None
    end = 4 + leading_probabilities(rows.values[:, 4:])
    name, rest = rows.roles["rows"], rows.values[:, end:]
    tensor, points = sample.tensors[name], count_keypoints(rest)
    if not points and are_points(rest, sample):  # a `kpt_shape` of [P, 2]
        tensor = concatenate([tensor.columns(0, end), with_confidence(tensor.columns(end))], axis=2)
        points = rest.shape[1] // 2
    if end == 4 or not points:
        return None
    head = {**box_layout(rows.values[:, :4], sample), "keypoints": points}
    return Match({"rows": tensor.transpose(0, 2, 1)}, end - 4, are_one_a_cell(len(rest), sample), head)


FAMILY = Family("yolo-pose", "YOLOv8, 11 and 26 pose", match, yolov8.read)
