"""From the model that a user has to a spec and a graph that TensorRT can build."""

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.detr import detr_graph, detr_input
from boxcar_build.importers.hub import Checkpoint
from boxcar_build.importers.imported import Imported
from boxcar_build.importers.onnx.onnx_import import Origin, import_graph, import_onnx
from boxcar_build.importers.onnx.sources import locate
from boxcar_server.spec import Spec


def import_model(asked: Spec, earlier: Spec | None = None) -> Imported:
    """Complete the spec from its `source`. The keys that were given win over what is inferred."""
    if asked.source.startswith("torchvision:"):
        from boxcar_build.importers.torchvision import import_torchvision

        return import_torchvision(asked)
    if asked.weights is not None:
        raise InvalidInputError(
            "`weights` is only for a torchvision source, and this model holds its own. Leave it out."
        )
    if checkpoint := Checkpoint.named(asked.source):
        try:
            return _import_detr(checkpoint, asked)
        except InvalidInputError as error:
            raise InvalidInputError(f"Cannot use {asked.source}. {error}") from error
    return import_onnx(locate(asked.source), asked, earlier=earlier)


def _import_detr(checkpoint: Checkpoint, asked: Spec) -> Imported:
    """Its graph is Boxcar's own, so it batches as it is."""
    processor = detr_input(checkpoint)
    size = processor | asked.input.model_dump(exclude_unset=True)
    model = detr_graph(checkpoint, size["height"], size["width"])
    asked = asked.model_copy(update={"family": asked.family or "detr"})
    return import_graph(model, asked, Origin(processor), as_is=True)
