"""Settling the keys of which a spec cannot say whether the user gave them, by asking the model file."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.importers.cached import Graphs, local_files
from boxcar_build.repository.graphs import graphs_of, reads_model
from boxcar_build.repository.request import Request
from boxcar_server.families import FAMILIES
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.spec.input import PREPROCESSING_KEYS
from boxcar_server.spec.record import Origin, dotted

_OFTEN_NEEDED = (
    (),
    ("family",),
    ("labels",),
    ("family", "head", "input"),
    ("family", "head", "input", "labels"),
)
"""What a file may not import without, from least to most."""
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
    # Where the file does not tell its pre-processing, the import has kept the last build's.
    told = [
        key for key in differing if key in PREPROCESSING_KEYS or found.get(key) not in (None, usual.get(key))
    ]
    if disputed := _possibly_changed(told, request, unaided):
        raise InvalidInputError(_dispute(request, disputed, recorded, found))
    # A key that is given can change what is inferred for another, and none may change here.
    found = _values(graphs_of(_with_given(request, differing + needed)).spec)
    return _with_given(
        request, differing + needed + [key for key in unsure if recorded.get(key) != found.get(key)]
    )


def _with_given(request: Request, given: list[str]) -> Request:
    """The request with these of its unsure keys as the user's, and the others as inferred."""
    unsure = (key for key, origin in request.origins.items() if origin == "unsure")
    origins: dict[str, Origin] = {key: "given" if key in given else "inferred" for key in unsure}
    return dataclasses.replace(request, origins={**request.origins, **origins})


def _unaided_import(request: Request, unsure: list[str]) -> tuple[Graphs, list[str]]:
    """What the file gives with as few of the keys as it needs, and those keys."""
    for sections in _OFTEN_NEEDED:
        needed = [key for key in unsure if key.partition(".")[0] in sections]
        try:
            return graphs_of(_with_given(request, needed)), needed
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


def _possibly_changed(keys: list[str], request: Request, graphs: Graphs) -> list[str]:
    """Those of the keys for which the model file may have given another value when the spec was built."""
    if not keys or request.stored is None:
        return keys
    stored = request.stored / f"{BACKBONE}.onnx"
    old, new = _Traits.of(stored.read_bytes()), _Traits.of(graphs.serialized[BACKBONE])
    # Calibration adds scales to the stored graph.
    if not (new.weights <= old.weights if request.asked.is_calibrated else new.weights == old.weights):
        return keys
    if all(file.stat().st_mtime <= stored.stat().st_mtime for file in local_files(request.asked)):
        return []
    # The stored graph has no metadata, which is where labels come from.
    return [key for key in keys if key == "labels" or old.operators != new.operators]


class _Traits(NamedTuple):
    weights: set[str]
    operators: Counter[str]

    @classmethod
    def of(cls, serialized: bytes) -> "_Traits":
        import onnx

        graph = onnx.load_from_string(serialized).graph
        tensors = map(onnx.numpy_helper.to_array, graph.initializer)
        weights = {cache.digest(tensor.tobytes()) for tensor in tensors if tensor.nbytes >= _WEIGHT_BYTES}
        return cls(weights, Counter(node.op_type for node in graph.node))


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
