"""A detector is a list of stages, each adding to one dictionary of tensors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Tensors = Mapping[str, Any]

# Names of our own start with "boxcar_", to stay clear of those in a user's graph.
FRAMES = "boxcar_frames"
TABLE = "boxcar_table"
CANDIDATES = "boxcar_candidates"
PASSED = "boxcar_passed"
"""(B,): how many scores passed the threshold, before the cap on candidates."""
FOUND = "boxcar_found"
MASKS = "boxcar_masks"
FLOAT_CLASSES = "boxcar_float_classes"

LoadNetwork = Callable[[str], Callable[[Tensors], Tensors]]
"""Gives one of the spec's networks, by name, as a function from named tensors to named tensors."""


class Stage(NamedTuple):
    name: str
    run: Callable[[Tensors], Tensors]
    """Returns what it adds. On a GPU it only enqueues work, so that a CUDA graph can capture it."""


def run_stages(stages: Iterable[Stage], tensors: Tensors) -> dict[str, Any]:
    known = dict(tensors)
    for stage in stages:
        known.update(stage.run(known))
    return known
