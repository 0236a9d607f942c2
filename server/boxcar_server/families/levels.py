"""Heads that end in raw maps for each level. The build joins the levels into rows, the finest first."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import activation_for, are_logits, are_probabilities
from boxcar_server.families.family import Match, Sample
from boxcar_server.families.grids import (
    PYRAMIDS,
    STRIDES,
    anchors_for,
    cell_anchors,
    cell_count,
    grid_size,
    grid_strides,
)
from boxcar_server.families.tensor import Tensor, concatenate
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec

MOST_OUTPUTS, MOST_READINGS = 40, 4096


class Levels(NamedTuple):
    strides: tuple[int, ...]
    per_cell: int
    parts: list[Tensor]
    """Each is [1,A,columns], joined from one output of every level. The narrowest comes first."""
    prototypes: Tensor | None = None
    came_joined: bool = False
    """The file joins the levels itself, so only the number of rows shows them."""

    @property
    def scores(self) -> list[Tensor]:
        """Where some parts are probabilities, no other is taken for logits: bins can lie as low as those."""
        probabilities = [part for part in self.parts if are_probabilities(part.values)]
        return probabilities or [part for part in self.parts if are_logits(part.values)]

    def cells(self, sample: Sample) -> list[Array]:
        """The corner of each row's cell, (A, 2), and its stride in x and y, (A, 2)."""
        return np.split(cell_anchors(sample.height, sample.width, self.strides, 0, self.per_cell), 2, axis=1)

    def match(
        self, sample: Sample, roles: Mapping[str, Tensor], *, likely: bool = True, **more: Any
    ) -> Match:
        """`roles` are those that `read_levels` reads. A likely match takes its family's pre-processing."""
        scores, fault = roles["scores"].values, None
        if sample.head.strides not in (None, self.strides):
            fault = f"Its levels have the strides {list(self.strides)}. Leave `head.strides` out."
        head = {"strides": self.strides, **activation_for(scores)}
        for role, columns in (("landmarks", 2), ("keypoints", 3)):
            if role in roles:
                head["keypoints"] = roles[role].shape[2] // columns
        return Match(roles, scores.shape[2], likely, head, fault=fault, conventional=likely, **more)


class _Reading(NamedTuple):
    """One way to take an output as the rows of a level."""

    stride: int
    layout: str
    rows: Tensor


def find_levels(sample: Sample) -> Levels | None:
    """Outputs in any order, each [1,cells,C] or [1,C,h,w] or either transposed, alike at every level."""
    tensors = list(sample.tensors.values())
    if len(tensors) > MOST_OUTPUTS or any(len(tensor.shape) not in (3, 4) for tensor in tensors):
        return None
    for per_cell in (1, 2, 3):
        if levels := _gather([list(_readings(tensor, sample, per_cell)) for tensor in tensors], per_cell):
            return levels
    finest = max(sample.of_rank(4), key=lambda name: sample.outputs[name].shape[2], default="")
    others = [list(_readings(tensor, sample, 1)) for name, tensor in sample.tensors.items() if name != finest]
    levels = _gather(others, 1) if finest else None
    return levels._replace(prototypes=sample.tensors[finest]) if levels else _already_joined(sample)


def read_levels(outputs: Mapping[str, Array], spec: Spec, *, offset: float, distances: bool = True) -> Head:
    """Lengths are in strides, from a point `offset` strides inside the corner of each row's cell.

    Boxes stay as the network coded them, so that the kernels decode those of the candidates alone.
    """
    boxes, size = outputs["boxes"], (spec.input.height, spec.input.width)
    per_cell = max(1, boxes.shape[1] // max(1, cell_count(*size, spec.head.strides or ())))
    roles = ("objectness", "landmarks", "keypoints", "coefficients", "prototypes")
    return Head(
        boxes=boxes,
        scores=outputs["scores"],
        anchors_cxcywh=anchors_for(boxes.shape[1], spec, offset=offset, per_cell=per_cell),
        distances=distances,
        **{role: outputs[role] for role in roles if role in outputs},
    )


def _readings(tensor: Tensor, sample: Sample, per_cell: int) -> Iterator[_Reading]:
    if tensor.operator == "Transpose":  # All the levels together show a layout better than one output did.
        tensor = tensor.transpose(*np.argsort(tensor.attributes["perm"]).tolist())
    shape = tensor.shape[1:]
    for stride in STRIDES:
        size = grid_size(sample.height, sample.width, stride)
        cells = math.prod(size)
        if len(shape) == 2 and shape[0] == cells * per_cell:
            yield _Reading(stride, "channels last", tensor)
        if len(shape) == 2 and shape[1] == cells * per_cell:
            yield _Reading(stride, "channels first", tensor.transpose(0, 2, 1))
        if len(shape) == 3 and per_cell == 1 and shape[:2] == size:
            yield _Reading(stride, "channels last", tensor.reshape(cells, -1))
        if len(shape) == 3 and per_cell == 1 and shape[1:] == size:
            yield _Reading(stride, "channels first", tensor.reshape(-1, cells).transpose(0, 2, 1))


def _gather(options: Sequence[Sequence[_Reading]], per_cell: int) -> Levels | None:
    """Of the readings that give every level the same parts, takes the one with the fewest layouts."""
    fits = []
    for readings in itertools.islice(itertools.product(*options), MOST_READINGS):
        levels: dict[int, list[Tensor]] = defaultdict(list)
        for reading in readings:
            levels[reading.stride].append(reading.rows)
        widths = {tuple(sorted(rows.shape[2] for rows in level)) for level in levels.values()}
        if tuple(sorted(levels)) in PYRAMIDS and len(widths) == 1:
            fits.append((len({(each.layout, each.rows.shape[2]) for each in readings}), levels))
    if not fits:
        return None
    _, levels = min(fits, key=lambda fit: fit[0])
    strides = tuple(sorted(levels))
    ordered = [sorted(levels[stride], key=_kind) for stride in strides]
    return Levels(strides, per_cell, [concatenate(part, axis=1) for part in zip(*ordered, strict=True)])


def _kind(rows: Tensor) -> tuple[int, bool, bool, float]:
    """Orders a level's parts alike at every level, even where two are equally wide."""
    values = rows.values
    return rows.shape[2], not are_probabilities(values), not are_logits(values), float(np.median(values))


def _already_joined(sample: Sample) -> Levels | None:
    counts = {tensor.shape[1] for tensor in sample.tensors.values()}
    if len(counts) != 1 or sample.of_rank(4) or (strides := grid_strides(counts.pop(), sample)) is None:
        return None
    return Levels(strides, 1, sorted(sample.tensors.values(), key=_kind), came_joined=True)
