"""The graphs that a build serves: those that the repository holds, or the model's."""

from boxcar_build.importers.cached import Graphs, import_graphs, local_files
from boxcar_build.repository.request import Request


def graphs_of(request: Request) -> Graphs:
    if request.stored and not reads_model(request):
        asked = request.asked
        stored = {name: (request.stored / f"{name}.onnx").read_bytes() for name in asked.networks}
        return Graphs(asked, stored, [("read", f"the graphs in {request.stored}")])
    return import_graphs(request.settings(), request.module, request.earlier)


def reads_model(request: Request) -> bool:
    """A model file that is still there may have been retrained, so it comes before the stored graphs."""
    return not request.stored or bool(local_files(request.asked))
