"""The steps that an ONNX file goes through, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Imported, Note
from boxcar_build.importers.onnx.batching import make_batched
from boxcar_build.importers.onnx.companions import read_companions
from boxcar_build.importers.onnx.graph import output_names, pruned, rename
from boxcar_build.importers.onnx.heads import find_head
from boxcar_build.importers.onnx.inference import infer_spec
from boxcar_build.importers.onnx.inputs import PIXELS, check_single_input, check_size, fix_input
from boxcar_build.importers.onnx.labels import chosen_labels
from boxcar_build.importers.onnx.loading import load_model
from boxcar_build.importers.onnx.metadata import check_task
from boxcar_build.importers.onnx.operators import check_operators, quantised_precision
from boxcar_build.importers.onnx.preprocessing.clues import gather_clues
from boxcar_build.importers.onnx.preprocessing.exporters import exporter_of
from boxcar_build.importers.onnx.preprocessing.preamble import read_preamble
from boxcar_build.importers.onnx.preprocessing.recipes import as_flags
from boxcar_build.importers.onnx.preprocessing.resizing import answers_in_outer_size, take_over_resize
from boxcar_build.importers.onnx.preprocessing.settling import settle
from boxcar_build.importers.onnx.running import noise_frames
from boxcar_build.importers.onnx.surgery import cut_tail
from boxcar_build.importers.onnx.tidying import lift_to_fp32, tidy
from boxcar_server.families import blank_head
from boxcar_server.spec import BACKBONE, Network, Spec
from boxcar_server.spec.file import parse_spec


@dataclass(frozen=True)
class Origin:
    """What is known of a graph besides its own content."""

    processor: Mapping[str, Any] = field(default_factory=dict)
    """The keys of `input` that an image processor's settings give."""
    earlier: Spec | None = None
    """What the last build made of it."""


class _ScalesBackError(Exception):
    """The graph undoes its own resize on its boxes, so that resize has to stay."""


def import_onnx(path: Path, asked: Spec, *, as_is: bool = False, earlier: Spec | None = None) -> Imported:
    """With `as_is` the graph is cut and renamed, but neither folded nor rewritten to batch."""
    model = load_model(path)
    try:
        origin = Origin(read_companions(model, path), earlier)
        try:
            return import_graph(model, asked, origin, as_is=as_is)
        except _ScalesBackError:
            read_companions(model := load_model(path), path)
            return import_graph(model, asked, origin, as_is=as_is, keep_resize=True)
    except InvalidInputError as error:
        raise InvalidInputError(f"Cannot use {path}. {error}") from error


def import_graph(
    model: onnx.ModelProto, asked: Spec, origin: Origin, *, as_is: bool, keep_resize: bool = False
) -> Imported:
    notes: list[Note] = []
    metadata = {entry.key: entry.value for entry in model.metadata_props} | {"producer": model.producer_name}
    check_task(metadata)
    tidy(model)
    exporter = exporter_of(model, metadata)
    if lift_to_fp32(model):
        notes.append(Note("changed", "FP16 to FP32 in the stored graph; `precision` sets the engine's"))
    if "height" in origin.processor:
        metadata.setdefault("imgsz", str([origin.processor["height"], origin.processor["width"]]))
    image = fix_input(model, asked.input, metadata, notes)
    preamble = read_preamble(model, (image.batch or 1, 3, image.keys["height"], image.keys["width"]))
    inner = {} if keep_resize else take_over_resize(model, image, preamble, notes)
    check_size(asked.input, image.fixed, inner)
    size = {key: (image.keys | inner)[key] for key in ("height", "width")}
    sized = asked.model_copy(update={"input": asked.input.model_copy(update=size)})
    canvas = parse_spec({"input": image.keys | sized.input.model_dump(exclude_unset=True)}).input
    frames = noise_frames(image.batch or 1, canvas)

    cut = cut_tail(model, frames, notes)
    model = pruned(model, list(cut.roles.values()) if cut else output_names(model))
    notes += check_operators(model)
    check_single_input(model)

    labels = chosen_labels(asked.labels, metadata, notes)
    head = find_head(
        model, frames, asked, cut=cut, metadata=metadata, classes=len(labels) or None, notes=notes
    )
    family, match = head.family, head.match
    found = {**(cut.keys if cut else {}), "input": image.keys | inner, "labels": labels}
    if precision := quantised_precision(model):
        notes.append(Note("read", f"Q/DQ nodes for {precision}"))
        found["precision"] = precision
    spec = infer_spec(sized, found, family, match, notes)

    model, batches = head.model, True
    if not as_is:
        model, batches = make_batched(model, image.batch, spec.input, notes)
    network = Network(inputs={PIXELS: frames.shape[1:]}, outputs=dict(head.shapes), batches=batches)
    _declare(model, head.roles, network)
    spec = spec.model_copy(update={"networks": {BACKBONE: network}})
    blank_head(spec)  # refuses priors or strides that do not fit the outputs
    if inner and image.fixed and answers_in_outer_size(model, spec, image):
        raise _ScalesBackError

    clues = gather_clues(
        asked,
        head,
        is_cut=cut is not None,
        shown=image.keys | inner,
        preamble=preamble,
        exporter=exporter,
        processor=origin.processor,
        earlier=origin.earlier,
    )
    recipe, origins, is_from_file = settle(model, spec, clues)
    notes.append(Note("read", f"the pre-processing, from {' and '.join(origins)}: {as_flags(recipe)}"))
    return Imported(spec.model_copy(update={"input": recipe}), {BACKBONE: model}, tuple(notes), is_from_file)


def _declare(model: onnx.ModelProto, roles: Mapping[str, str], network: Network) -> None:
    """Name the outputs by their roles, which Triton's configs can always hold, and state all shapes."""
    rename(model, {name: role for role, name in roles.items()})
    batch = "batch" if network.batches else 1
    for values, shapes in ((model.graph.input, network.inputs), (model.graph.output, network.outputs)):
        for value in values:
            value.CopyFrom(
                helper.make_tensor_value_info(value.name, TensorProto.FLOAT, [batch, *shapes[value.name]])
            )
