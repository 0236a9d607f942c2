"""Settling the keys of which a spec cannot say whether the user gave them, by asking the model file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.importers.cached import Graphs, local_files
from boxcar_build.repository.graphs import graphs_of, reads_model
from boxcar_build.repository.request import Request
from boxcar_server.families import FAMILIES
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.spec.record import Origin, dotted

_OFTEN_NEEDED = (
    (),
    ("family",),
    ("labels",),
    ("family", "head", "input"),
    ("family", "head", "input", "labels"),
)
"""What a file may not import without, from least to most."""
_GRAPH = f"{BACKBONE}.onnx"
_WEIGHT_BYTES = 256
"""Smaller tensors are mostly an importer's own constants."""


def settle_unsure(request: Request) -> Request:
    """A value that the file agrees with was inferred. Any other is the user's, if the file is unchanged."""
    unsure = [key for key, origin in request.origins.items() if origin == "unsure"]
    if not unsure or not reads_model(request):
        return request
    unaided, needed = _unaided_import(request, unsure)
    recorded, found, usual = _values(request.asked), _values(unaided.spec), _values(_usual(unaided))
    differing = [key for key in unsure if recorded.get(key) != found.get(key)]
    disputed = [key for key in differing if found.get(key) not in (None, usual.get(key))]
    if disputed and _has_same_weights(request, unaided):  # Only its metadata can have changed.
        disputed = [key for key in disputed if key == "labels" and _is_newer_than_build(request)]
    if disputed:
        raise InvalidInputError(_dispute(request, disputed, recorded, found))
    origins: dict[str, Origin] = {key: "given" if key in differing + needed else "inferred" for key in unsure}
    return dataclasses.replace(request, origins={**request.origins, **origins})


def _unaided_import(request: Request, unsure: list[str]) -> tuple[Graphs, list[str]]:
    """What the file gives with as few of the keys as it needs, and those keys."""
    for sections in _OFTEN_NEEDED:
        needed = [key for key in unsure if key.partition(".")[0] in sections]
        origins: dict[str, Origin] = {key: "given" if key in needed else "inferred" for key in unsure}
        try:
            return graphs_of(dataclasses.replace(request, origins={**request.origins, **origins})), needed
        except InvalidInputError as error:
            refusal = error
    raise refusal


def _usual(graphs: Graphs) -> Spec:
    """The values that a build falls back on where the file says nothing."""
    spec = graphs.spec
    family = FAMILIES.get(spec.family or "")
    habits = {"input": family.input, "defaults": family.defaults} if family else {}
    has_no_labels = any(kind == "assumed" and "--labels" in text for kind, text in graphs.notes)
    return Spec().model_copy(update={**habits, "labels": spec.labels if has_no_labels else ()})


def _has_same_weights(request: Request, graphs: Graphs) -> bool:
    if request.stored is None:
        return False
    old, new = map(_weights, ((request.stored / _GRAPH).read_bytes(), graphs.serialized[BACKBONE]))
    return new <= old if request.asked.is_calibrated else new == old  # Calibration adds scales.


def _is_newer_than_build(request: Request) -> bool:
    built = (request.stored / _GRAPH).stat().st_mtime if request.stored else 0
    return any(file.stat().st_mtime > built for file in local_files(request.asked))


def _weights(graph: bytes) -> set[str]:
    import onnx

    tensors = map(onnx.numpy_helper.to_array, onnx.load_from_string(graph).graph.initializer)
    return {cache.digest(tensor.tobytes()) for tensor in tensors if tensor.nbytes >= _WEIGHT_BYTES}


def _values(spec: Spec) -> dict[str, Any]:
    return dotted(spec.model_dump(mode="json", exclude_none=True))


def _dispute(request: Request, keys: list[str], recorded: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    differences = "; ".join(
        "`{}` is {!s:.80}, but the file gives {!s:.80}".format(
            key, *_from_difference(recorded[key], found[key])
        )
        for key in keys
    )
    return (
        f"{request.asked.source} disagrees with the spec, which is too old to say which values you chose: "
        f"{differences}. To follow the file, delete {', '.join(f'`{key}`' for key in keys)} from the spec. "
        "To keep a value, give it as a flag; to keep them all, set `record: {}` in the spec."
    )


def _from_difference(old: Any, new: Any) -> tuple[Any, Any]:
    """Long lists are shown from the first item in which they differ."""
    if not (isinstance(old, list) and isinstance(new, list)) or len(old) < 6:
        return old, new
    start = next((index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
    return f"{old[start : start + 3]} from item {start}", new[start : start + 3]
