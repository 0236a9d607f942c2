"""The graphs that a build serves: those that the repository holds, or the model's."""

from boxcar_build.importers.cached import Graphs, import_graphs, local_files
from boxcar_build.repository.request import Request


def graphs_of(request: Request) -> Graphs:
    asked = request.asked
    if request.stored and not local_files(asked):  # a model file that is still there may have been retrained
        stored = {name: (request.stored / f"{name}.onnx").read_bytes() for name in asked.networks}
        return Graphs(asked, stored, [("read", f"the graphs in {request.stored}")])
    return import_graphs(asked, request.module)
