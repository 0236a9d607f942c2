"""The graphs that the reference runs."""

import dataclasses
from pathlib import Path

import onnx

from boxcar_build.importers.hub import Checkpoint
from boxcar_build.importers.onnx.loading import load_model
from boxcar_build.importers.onnx.onnx_import import import_onnx
from boxcar_build.importers.onnx.sources import locate
from boxcar_build.repository.graphs import graphs_of
from boxcar_build.repository.request import Request
from boxcar_server.spec import EIGHT_BIT, Spec
from boxcar_server.spec.serving import Limits


@dataclasses.dataclass(frozen=True)
class Original:
    spec: Spec
    graphs: dict[str, onnx.ModelProto]
    description: str


def original_of(request: Request) -> Original:
    """An ONNX file is cut before its NMS and otherwise left as it is: not folded, rebatched or quantised.

    The spec's caps are Boxcar's doing, so they give way to the file's own, or to the usual ones.
    """
    asked = request.asked
    made_here = Checkpoint.named(asked.source) is not None or asked.source.startswith("torchvision:")
    if asked.is_calibrated and (made_here or asked.source.startswith("hf://")):
        request = dataclasses.replace(request, stored=None)  # those are quantised already
    if made_here or (request.stored and not Path(asked.source).is_file()):
        made = graphs_of(request)
        graphs = {name: onnx.load_from_string(graph) for name, graph in made.serialized.items()}
        precision = asked.precision if request.stored and asked.precision in EIGHT_BIT else "fp32"
        return Original(
            _with_usual_caps(made.spec),
            graphs,
            f"the {precision.upper()} graphs that Boxcar made of {asked.source or 'a module'}",
        )
    path = locate(asked.source)
    keys = asked.model_dump(exclude_unset=True, exclude={"networks", "limits"})
    imported = import_onnx(path, Spec.model_validate(keys), as_is=_takes_one_frame(path))
    return Original(imported.spec, imported.graphs, asked.source)


def _takes_one_frame(path: Path) -> bool:
    """A file that insists on more is rebatched, which the importer proves against the file itself."""
    graph = load_model(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    shapes = (value.type.tensor_type.shape.dim for value in graph.input if value.name not in weights)
    return all(dims[0].dim_value <= 1 for dims in shapes if len(dims) == 4)


def _with_usual_caps(spec: Spec) -> Spec:
    """An R-CNN's max_detections is a size in its graphs, and stays."""
    names = ["max_candidates"] if spec.rcnn else ["max_candidates", "max_detections"]
    caps = {name: max(getattr(spec.limits, name), getattr(Limits(), name)) for name in names}
    return spec.model_copy(update={"limits": spec.limits.model_copy(update=caps)})
