"""The graphs to serve: imported from the model, from the cache, or from the repository that holds them."""

from dataclasses import dataclass

from boxcar_build.request import Request
from boxcar_server.spec import Spec


@dataclass(frozen=True)
class Graphs:
    spec: Spec
    serialized: dict[str, bytes]
    notes: list[tuple[str, str]]


def graphs_of(request: Request) -> Graphs:
    return _import(request)


def _import(request: Request) -> Graphs:
    """The importers are loaded only here: they take longer to load than a cached build takes to run."""
    asked = Spec.model_validate(request.asked.model_dump(exclude_unset=True, exclude={"networks", "rcnn"}))
    if request.module is None:
        from boxcar_build.importing import import_model

        imported = import_model(asked)
    else:
        from boxcar_build.rcnn import import_module

        imported = import_module(request.module, asked)
    serialized = {name: graph.SerializeToString() for name, graph in imported.graphs.items()}
    return Graphs(imported.spec, serialized, [(note.kind, note.text) for note in imported.notes])
