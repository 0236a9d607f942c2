"""Heads in one tensor. A row holds a box, then scores, then mask coefficients or keypoints, if any."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import HIGH, LOW, are_probabilities, are_scores, medians
from boxcar_server.families.family import Sample
from boxcar_server.families.tensor import Tensor, concatenate
from boxcar_server.spec import Spec


class Rows(NamedTuple):
    roles: dict[str, str]
    values: Array
    """(A, columns), without the mask coefficients."""


def find_rows(sample: Sample) -> Rows | None:
    """The only output of rank 3, [1,A,columns], and the prototypes that go with it."""
    names, maps = sample.of_rank(3), sample.of_rank(4)
    if len(names) != 1:
        return None
    values, roles = sample.outputs[names[0]][0], {"rows": names[0]}
    if len(maps) == 1:
        count = sample.outputs[maps[0]].shape[1]
        # A map of a few channels beside nothing but scores is some other result, such as lanes.
        if count + 4 < values.shape[1] and (count >= 16 or not are_probabilities(values[:, -count:])):
            roles["prototypes"], values = maps[0], values[:, :-count]
    return Rows(roles, values) if values.shape[1] > 4 else None


def find_rows_with_objectness(sample: Sample) -> Rows | None:
    """Rows of a box, its objectness and one or more class scores."""
    rows = find_rows(sample)
    if rows is None or rows.values.shape[1] < 6 or not are_probabilities(rows.values[:, 4]):
        return None
    return rows if are_scores(rows.values[:, 5:], sample) and not is_rotated(sample) else None


def lack_objectness(rows: Rows) -> bool:
    """Beside an objectness, some class is likely in every row. Without one, noise leaves them all low."""
    if (rows.values[:, 4] == 1).all() or not are_probabilities(rows.values[:, 5:]):
        return False
    classes = rows.values[:, 5:-1] if rows.values.shape[1] > 7 and ends_in_angle(rows) else rows.values[:, 5:]
    return bool(0 < np.median(classes.sum(axis=1)) < LOW)


def is_rotated(sample: Sample) -> bool:
    return sample.metadata.get("task") == "obb"


def ends_in_angle(rows: Rows) -> bool:
    """Whether the last column could be radians, and behaves unlike the class scores before it."""
    scores, angles = rows.values[:, 4:-1], rows.values[:, -1]
    if not are_probabilities(scores) or np.abs(angles).max() > 2 * np.pi:
        return False
    return not are_probabilities(angles) or bool(medians(scores).max() < HIGH < np.median(angles))


def leading_probabilities(columns: Array) -> int:
    """How many columns of (A, columns) come before the first that holds something else."""
    others = (index for index, column in enumerate(columns.T) if not are_probabilities(column))
    return next(others, int(columns.shape[1]))


def are_points(columns: Array, sample: Sample) -> bool:
    """Whether (A, columns) holds pairs of x and y, in pixels of the canvas."""
    if not columns.size or columns.shape[1] % 2:
        return False
    return bool(medians(columns).min() > min(sample.height, sample.width) / 8)


def count_keypoints(columns: Array) -> int:
    """How many triples of x, y and confidence (A, columns) holds; 0 if it holds anything else."""
    points, spare = divmod(columns.shape[1], 3)
    fits = not spare and are_probabilities(columns[:, 2::3]) and not are_probabilities(columns[:, 0::3])
    return int(points) if fits else 0


def with_confidence(points: Tensor) -> Tensor:
    """[1,A,2P] as [1,A,3P], with a confidence of 1."""
    _, rows, columns = points.shape
    pairs = points.reshape(rows, columns // 2, 2)
    return concatenate([pairs, pairs.columns(0, 1) * 0 + 1], axis=3).reshape(rows, -1)


def trailing_columns(rows: Array, outputs: Mapping[str, Array], spec: Spec) -> dict[str, Array]:
    """The fields of a `Head` that follow the scores of `rows`, (B, A, columns)."""
    if "prototypes" in outputs:
        prototypes = outputs["prototypes"]
        return {"prototypes": prototypes, "coefficients": rows[..., -prototypes.shape[1] :]}
    return {"keypoints": rows[..., -3 * spec.head.keypoints :]} if spec.head.keypoints else {}
