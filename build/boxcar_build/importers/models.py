"""From the model that a user has to a spec and a graph that TensorRT can build."""

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers import detr
from boxcar_build.importers.imported import Imported
from boxcar_build.importers.onnx.onnx_import import import_onnx
from boxcar_build.importers.onnx.sources import locate
from boxcar_server.spec import Spec


def import_model(asked: Spec) -> Imported:
    """Complete the spec from its `source`. The keys that were given win over what is inferred."""
    if asked.source.startswith("torchvision:"):
        from boxcar_build.importers.torchvision import import_torchvision

        return import_torchvision(asked)
    if asked.weights is not None:
        raise InvalidInputError("`weights` is only for a torchvision source. An ONNX file holds its own.")
    if asked.source == detr.DEFAULT_MODEL:
        return _import_default_model(asked)
    return import_onnx(locate(asked.source), asked)


def _import_default_model(asked: Spec) -> Imported:
    """Its graph is Boxcar's own, so nothing about it is in doubt."""
    given = asked.input.model_dump(exclude_unset=True)
    height, width = detr.DEFAULT_SIZE
    path = detr.detr_onnx(given.get("height", height), given.get("width", width))
    model = import_onnx(path, asked.model_copy(update={"family": asked.family or "detr"}), as_is=True)
    return Imported(model.spec, model.graphs, tuple(note for note in model.notes if note.kind != "assumed"))
