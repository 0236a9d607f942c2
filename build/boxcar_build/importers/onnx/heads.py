"""From a graph's outputs to its head."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.graph import attributes_of, output_names, pruned
from boxcar_build.importers.onnx.outputs import add_tensors, first_frame, laid_out, put_batch_first
from boxcar_build.importers.onnx.provenance import class_count, feeds, refuse_rounded_scores, varying_outputs
from boxcar_build.importers.onnx.recognition import Evidence, recognise, recognise_cut
from boxcar_build.importers.onnx.running import Frames, run
from boxcar_build.importers.onnx.surgery import Cut
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.spec import Spec


@dataclass(frozen=True)
class FoundHead:
    model: onnx.ModelProto
    """Pruned to the head."""
    family: Family
    match: Match
    roles: Mapping[str, str]
    """The graph's outputs, by the names that the family reads."""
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
    """`frames` are noise, in any range that the network can take. `classes` is the number of labels."""
    if len(frames) == 1:
        put_batch_first(model)
    outputs = run(model, frames)
    shapes = {name: np.shape(array) for name, array in outputs.items()}
    tensors = {
        name: tensor
        for name in (output_names(model) if cut else _chosen(model, asked.head.output))
        if (tensor := first_frame(name, outputs[name], len(frames)))
    }
    operators = frozenset(node.op_type for node in model.graph.node)
    height, width = frames.shape[2:]
    convolutions = (attributes_of(node) for node in model.graph.node if node.op_type == "Conv")
    kernels = frozenset(each["kernel_shape"][0] for each in convolutions if "kernel_shape" in each)
    sample = Sample(tensors, height, width, metadata, classes, asked.head, operators, feeds(model), kernels)
    if cut:
        refuse_rounded_scores(model)
        family, match = recognise_cut(sample, cut, asked.family)
    else:
        sample = _without_by_products(dataclasses.replace(sample, tensors=laid_out(sample)))
        refuse_rounded_scores(pruned(model, list(sample.tensors)))
        family, match = recognise(Evidence(model, sample, shapes), asked.family, notes)

    kept = match.tensors(sample)
    roles = add_tensors(model, kept)
    model = pruned(model, list(roles.values()))
    if match.columns is None and not classes:
        match = dataclasses.replace(match, columns=class_count(model, frames))
    match = dataclasses.replace(match, roles=roles)
    return FoundHead(model, family, match, roles, {role: each.shape[1:] for role, each in kept.items()})


def _chosen(model: onnx.ModelProto, output: str | None) -> list[str]:
    """The outputs that `head.output` names, or else all that depend on the picture."""
    names = output_names(model)
    if output is None:
        return varying_outputs(model)
    chosen = [output] if output in names else [name.strip() for name in output.split(",")]
    if unknown := [name for name in chosen if name not in names]:
        raise InvalidInputError(
            f"It has no output {unknown[0]!r}. Give --head one or more of these: {', '.join(names)}."
        )
    return chosen


def _without_by_products(sample: Sample) -> Sample:
    """Some exporters leave in the maps that the rows were decoded from, or add a map of summed scores."""
    rows, maps = set(sample.of_rank(3)), {name for name, each in sample.outputs.items() if each.ndim > 3}
    decoded = {
        name for name in maps if sample.feeds[name] & rows and sample.outputs[name].shape[2:] != (1, 4)
    }
    sums = {
        each
        for name in maps
        for each in sample.feeds[name] & maps
        if sample.outputs[each].shape[1] == 1 and name not in sample.feeds[each]
    }
    kept = {name: tensor for name, tensor in sample.tensors.items() if name not in decoded | sums}
    return dataclasses.replace(sample, tensors=kept)
