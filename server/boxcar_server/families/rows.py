"""Heads in one tensor. A row holds a box, then scores, then mask coefficients or keypoints, if any."""

from collections.abc import Mapping
from typing import NamedTuple

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import are_scores
from boxcar_server.families.family import Sample
from boxcar_server.spec import Spec


class Rows(NamedTuple):
    roles: dict[str, str]
    values: Array
    """(A, columns), without the mask coefficients."""


def find_rows(sample: Sample, *, transposed: bool = False) -> Rows | None:
    """The only output of rank 3, [1,A,columns] or transposed, and the prototypes that go with it."""
    names, maps = sample.of_rank(3), sample.of_rank(4)
    if len(names) != 1:
        return None
    values = sample.outputs[names[0]][0].T if transposed else sample.outputs[names[0]][0]
    roles = {"rows": names[0]}
    if len(maps) == 1:  # several are the undecoded grids, which some exporters leave in
        roles["prototypes"] = maps[0]
        values = values[:, : -sample.outputs[maps[0]].shape[1]]
    return Rows(roles, values) if values.shape[1] > 4 else None


def find_rows_with_objectness(sample: Sample) -> Rows | None:
    """Rows of a box, its objectness and one or more class scores."""
    rows = find_rows(sample)
    return rows if rows and rows.values.shape[1] > 5 and are_scores(rows.values[:, 4:], sample) else None


def trailing_columns(rows: Array, outputs: Mapping[str, Array], spec: Spec) -> dict[str, Array]:
    """The fields of a `Head` that follow the scores of `rows`, (B, A, columns)."""
    if "prototypes" in outputs:
        prototypes = outputs["prototypes"]
        return {"prototypes": prototypes, "coefficients": rows[..., -prototypes.shape[1] :]}
    return {"keypoints": rows[..., -3 * spec.head.keypoints :]} if spec.head.keypoints else {}
