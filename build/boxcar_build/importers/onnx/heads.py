"""From a graph's outputs to its head."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.graph import pruned
from boxcar_build.importers.onnx.recognition import recognise, recognise_cut
from boxcar_build.importers.onnx.running import Frames, run
from boxcar_build.importers.onnx.surgery import Cut
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.spec import Spec


@dataclass(frozen=True)
class FoundHead:
    model: onnx.ModelProto
    """Its outputs are the values of `match.roles`."""
    family: Family
    match: Match
    shapes: Mapping[str, tuple[int, ...]]
    """By role, without the batch axis."""


def find_head(
    model: onnx.ModelProto,
    frames: Frames,
    asked: Spec,
    *,
    cut: Cut | None,
    metadata: Mapping[str, str],
    classes: int | None,
    notes: list[Note],
) -> FoundHead:
    outputs = {
        name: array[:1]
        for name, array in run(model, frames).items()
        if isinstance(array, np.ndarray) and array.dtype == np.float32 and array.shape[:1] == frames.shape[:1]
    }
    if not outputs:
        raise InvalidInputError("None of its outputs is a batch of boxes or scores.")
    sample = Sample(outputs, frames.shape[2], frames.shape[3], metadata, classes, asked.head)
    family, match = (
        recognise_cut(sample, cut, asked.family) if cut else recognise(sample, asked.family, notes)
    )
    shapes = {role: outputs[name].shape[1:] for role, name in match.roles.items()}
    return FoundHead(pruned(model, list(match.roles.values())), family, match, shapes)
