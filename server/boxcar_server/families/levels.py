"""Heads that end in raw maps for each level. The build joins the levels into rows, the finest first.

Boxes stay as the network coded them, so that the kernels decode those of the candidates alone.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import activation_for, are_logits, are_probabilities, medians
from boxcar_server.families.family import Match, Sample
from boxcar_server.families.grids import PYRAMIDS, STRIDES, anchors_for, cell_count, grid_size, grid_strides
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

    @property
    def scores(self) -> list[Tensor]:
        """The parts that are probabilities or logits."""
        return [part for part in self.parts if are_probabilities(part.values) or are_logits(part.values)]

    @property
    def geometry(self) -> list[Tensor]:
        return [part for part in self.parts if part not in self.scores]

    def match(
        self, sample: Sample, roles: Mapping[str, Tensor], *, likely: bool = True, **more: Any
    ) -> Match:
        scores, fault = roles["scores"].values, None
        if sample.head.strides not in (None, self.strides):
            fault = f"Its levels have the strides {list(self.strides)}. Leave `head.strides` out."
        head = {"strides": self.strides, **activation_for(scores)}
        if "landmarks" in roles:
            head["keypoints"] = roles["landmarks"].shape[2] // 2
        return Match(roles, scores.shape[2], likely, head, fault=fault, **more)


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


def _readings(tensor: Tensor, sample: Sample, per_cell: int) -> Iterator[_Reading]:
    if tensor.operator == "Transpose":  # the levels between them are better evidence than one output was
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


def _kind(rows: Tensor) -> tuple[int, bool, float]:
    """Orders a level's parts alike at every level, even where two are equally wide."""
    is_score = are_probabilities(rows.values) or are_logits(rows.values)
    return rows.shape[2], not is_score, float(np.median(rows.values))


def _already_joined(sample: Sample) -> Levels | None:
    counts = {tensor.shape[1] for tensor in sample.tensors.values()}
    if len(counts) != 1 or sample.of_rank(4) or (strides := grid_strides(counts.pop(), sample)) is None:
        return None
    parts = sorted(sample.tensors.values(), key=_kind)
    return Levels(strides, 1, parts) if all(part.shape[2] != 4 for part in parts) else None


def count_bins(sides: Tensor) -> int:
    """How many bins each side has, if these could be their logits; else 0."""
    bins, spare = divmod(sides.shape[2], 4)
    if bins < 5 or spare or np.abs(medians(sides.values)).max() > 30:  # those are pixels
        return 0
    return bins if sum(map(are_probabilities, sides.values[0].T)) < bins else 0


def are_in_pixels(levels: Levels, sample: Sample) -> bool:
    """Whether the sides are. At the coarsest level they reach a few strides, which is many pixels."""
    cells = cell_count(sample.height, sample.width, levels.strides[-1:])
    sides = next(part for part in levels.geometry if part.shape[2] == 4)
    return bool(np.median(sides.values[0, -cells:]) > levels.strides[-1] / 2)


def read_levels(outputs: Mapping[str, Array], spec: Spec, *, offset: float, distances: bool = True) -> Head:
    """Lengths are in strides, from a point `offset` strides inside the corner of each row's cell."""
    boxes, size = outputs["boxes"], (spec.input.height, spec.input.width)
    per_cell = max(1, boxes.shape[1] // max(1, cell_count(*size, spec.head.strides or ())))
    return Head(
        boxes=boxes,
        scores=outputs["scores"],
        anchors_cxcywh=anchors_for(boxes.shape[1], spec, offset=offset, per_cell=per_cell),
        distances=distances,
        landmarks=outputs.get("landmarks"),
        coefficients=outputs.get("coefficients"),
        prototypes=outputs.get("prototypes"),
    )
