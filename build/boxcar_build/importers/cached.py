"""The graphs of a model, from the cache or imported from its file.

The importers are loaded only when they must run: loading them takes longer than a cached build.
"""

import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path

import boxcar_server
from boxcar_build import cache
from boxcar_build.progress import working
from boxcar_server.spec import Spec

_LIBRARIES = ("onnx", "onnxruntime", "torchvision")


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
        return _import(asked, module)
    key = _key(asked)
    with cache.locked(key):
        return _load(key) or _store(key, _import(asked, None))


def _import(asked: Spec, module: object) -> Graphs:
    with working(f"importing {asked.source or type(module).__name__}"):
        from boxcar_build.importers.models import import_model
        from boxcar_build.importers.torchvision import import_module

        imported = import_model(asked) if module is None else import_module(module, asked)
    serialized = {name: graph.SerializeToString() for name, graph in imported.graphs.items()}
    return Graphs(imported.spec, serialized, [(note.kind, note.text) for note in imported.notes])


def _load(key: str) -> Graphs | None:
    entry = cache.load(key)
    if entry is None:
        return None
    spec, digests, notes = json.loads(entry)
    found = {name: graph for name, digest in digests.items() if (graph := cache.load(digest))}
    return Graphs(Spec.model_validate(spec), found, notes) if len(found) == len(digests) else None


def _store(key: str, graphs: Graphs) -> Graphs:
    digests = {name: cache.digest(graph) for name, graph in graphs.serialized.items()}
    for name, graph in graphs.serialized.items():
        cache.store(digests[name], graph)
    cache.store(key, json.dumps([graphs.spec.model_dump(mode="json"), digests, graphs.notes]).encode())
    return graphs


def _key(asked: Spec) -> str:
    packages = Path(__file__).parents[1], Path(boxcar_server.__file__).parent
    installed = (found for name in _LIBRARIES for found in importlib.metadata.distributions(name=name))
    return cache.key_of(
        "import",
        asked.model_dump(mode="json", exclude_unset=True),
        _model_digests(asked),
        cache.code_digest(file for package in packages for file in package.rglob("*.py")),
        [library.version for library in installed],
    )


def local_files(spec: Spec) -> list[Path]:
    paths = (Path(name).expanduser() for name in (spec.source, spec.weights) if name)
    return [path for path in paths if path.is_file()]


def _model_digests(asked: Spec) -> list[str]:
    if asked.source.startswith("hf://"):
        from boxcar_build.importers.onnx.sources import locate

        return _onnx_digests(locate(asked.source))
    if asked.weights:
        return [cache.file_digest(file) for file in local_files(asked)]
    return [digest for file in local_files(asked) for digest in _onnx_digests(file)]


def _onnx_digests(path: Path) -> list[str]:
    """Of the file and of its external weights, whose names are cached too."""
    digest = cache.file_digest(path)
    key = cache.key_of("external files", digest)
    names = cache.load(key)
    if names is None:
        from boxcar_build.importers.onnx.loading import external_files

        names = json.dumps(sorted(map(str, external_files(path)))).encode()
        cache.store(key, names)
    files = [path.parent / name for name in json.loads(names)]
    return [digest, *(cache.file_digest(file) for file in files if file.is_file())]
