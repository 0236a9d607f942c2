"""The graphs of a model, from the cache or imported from its file.

The importers are loaded only when they must run: loading them takes longer than a cached build.
"""

import importlib.metadata
import json
from dataclasses import dataclass, replace
from pathlib import Path

import boxcar_server
from boxcar_build import cache
from boxcar_build.importers.hub import CONFIG, DEFAULT_MODEL, PROCESSOR, Checkpoint, is_model_folder
from boxcar_build.progress import working
from boxcar_server.spec import Spec

_LIBRARIES = ("onnx", "onnxruntime", "torchvision")
_PHOTOS = {"sample", "calibrate"}


@dataclass(frozen=True)
class Graphs:
    spec: Spec
    serialized: dict[str, bytes]
    """By network."""
    notes: list[tuple[str, str]]


def import_graphs(asked: Spec, module: object = None, earlier: Spec | None = None) -> Graphs:
    """Import the spec's source, or a torchvision module. `earlier` is what the last build made of it."""
    asked = Spec.model_validate(asked.model_dump(exclude_unset=True, exclude={"networks", "rcnn"}))
    if module is not None:
        return _import(asked, module, None)[0]
    key = _key(asked)
    with cache.locked(key):
        graphs = _load(key) or _load(_key_with_evidence(key, asked, earlier))
        if graphs is None:
            graphs, is_from_file = _import(asked, None, earlier)
            if is_from_file:
                _store([key], graphs)
            else:  # The second key is the one that a rebuild will have.
                _store([_key_with_evidence(key, asked, last) for last in (earlier, graphs.spec)], graphs)
    return replace(graphs, spec=graphs.spec.model_copy(update={key: getattr(asked, key) for key in _PHOTOS}))


def _import(asked: Spec, module: object, earlier: Spec | None) -> tuple[Graphs, bool]:
    with working(f"importing {asked.source or type(module).__name__}"):
        from boxcar_build.importers.models import import_model
        from boxcar_build.importers.torchvision import import_module

        imported = import_model(asked, earlier) if module is None else import_module(module, asked)
    serialized = {name: graph.SerializeToString() for name, graph in imported.graphs.items()}
    notes: list[tuple[str, str]] = [(note.kind, note.text) for note in imported.notes]
    return Graphs(imported.spec, serialized, notes), imported.is_from_file


def _key_with_evidence(key: str, asked: Spec, earlier: Spec | None) -> str:
    if earlier:
        return cache.key_of(key, "after", earlier.input.model_dump(mode="json"))
    from boxcar_build.samples import TRIAL_PHOTOS, photos_key

    return cache.key_of(key, "with", photos_key(asked, most=TRIAL_PHOTOS))


def _load(key: str) -> Graphs | None:
    entry = cache.load(key)
    if entry is None:
        return None
    spec, digests, notes = json.loads(entry)
    found = {name: graph for name, digest in digests.items() if (graph := cache.load(digest))}
    return Graphs(Spec.model_validate(spec), found, notes) if len(found) == len(digests) else None


def _store(keys: list[str], graphs: Graphs) -> None:
    digests = {name: cache.digest(graph) for name, graph in graphs.serialized.items()}
    for name, graph in graphs.serialized.items():
        cache.store(digests[name], graph)
    for key in keys:
        cache.store(key, json.dumps([graphs.spec.model_dump(mode="json"), digests, graphs.notes]).encode())


def _key(asked: Spec) -> str:
    packages = Path(__file__).parents[1], Path(boxcar_server.__file__).parent
    installed = (found for name in _LIBRARIES for found in importlib.metadata.distributions(name=name))
    return cache.key_of(
        "import",
        asked.model_dump(mode="json", exclude_unset=True, exclude=_PHOTOS),
        _model_digests(asked),
        cache.code_digest(file for package in packages for file in package.rglob("*.py")),
        [library.version for library in installed],
    )


def local_files(spec: Spec) -> list[Path]:
    paths = (Path(name).expanduser() for name in (spec.source, spec.weights) if name)
    return [path for path in paths if path.is_file() or is_model_folder(path)]


def files_of_source(source: str) -> list[Path]:
    """Of a model on this machine, all that an import reads."""
    if (checkpoint := Checkpoint.named(source)) and checkpoint.is_local:
        return checkpoint.files()
    path = Path(source).expanduser()
    return [path, *_files_beside(path, cache.file_digest(path))] if path.is_file() else []


def _model_digests(asked: Spec) -> list[str]:
    if checkpoint := Checkpoint.named(asked.source):
        # The default model needs no network once it has been made.
        is_default = asked.source == DEFAULT_MODEL and not checkpoint.is_local
        return [] if is_default else [cache.file_digest(file) for file in checkpoint.files()]
    if asked.source.startswith("hf://"):
        from boxcar_build.importers.onnx.sources import locate

        return _onnx_digests(locate(asked.source))
    if asked.weights:
        return [cache.file_digest(file) for file in local_files(asked) if file.is_file()]
    return [digest for file in local_files(asked) for digest in _onnx_digests(file)]


def _onnx_digests(path: Path) -> list[str]:
    digest = cache.file_digest(path)
    return [digest, *map(cache.file_digest, _files_beside(path, digest))]


def _files_beside(path: Path, digest: str) -> list[Path]:
    """An ONNX file's external weights, whose names are cached, and the settings that were saved with it."""
    key = cache.key_of("external files", digest)
    names = cache.load(key)
    if names is None:
        from boxcar_build.importers.onnx.loading import external_files

        names = json.dumps(sorted(map(str, external_files(path)))).encode()
        cache.store(key, names)
    files = [path.parent / name for name in (*json.loads(names), CONFIG, PROCESSOR)]
    return [file for file in files if file.is_file()]
