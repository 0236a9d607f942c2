"""torchvision's Faster R-CNN and Mask R-CNN, cut into networks of fixed shape.

PyTorch is imported only when one of these functions is called.
"""

import importlib.util
from dataclasses import replace
from typing import Any

from boxcar import BoxcarError
from boxcar_build.importers.imported import Imported
from boxcar_server.spec import Spec

__all__ = ["import_module", "import_torchvision"]


def import_torchvision(asked: Spec) -> Imported:
    """Import the model that `asked.source` names as `torchvision:NAME`, with `asked.weights` if given."""
    _require_torchvision()
    from boxcar_build.importers.torchvision._variants import load_variant

    module, notes = load_variant(asked.source.removeprefix("torchvision:"), asked.weights)
    imported = import_module(module, asked)
    return replace(imported, notes=(*notes, *imported.notes))


def import_module(module: Any, asked: Spec) -> Imported:
    """Import a `FasterRCNN` or `MaskRCNN` with any backbone and heads. The module is not changed."""
    _require_torchvision()
    from boxcar_build.importers.torchvision._export import export_networks, inference_copy
    from boxcar_build.importers.torchvision._refusals import check_servable
    from boxcar_build.importers.torchvision._settings import describe

    check_servable(module, asked)
    module = inference_copy(module)
    spec, notes = describe(module, asked)
    return Imported(spec, export_networks(module, spec.networks), notes)


def _require_torchvision() -> None:
    if importlib.util.find_spec("torchvision") is None:
        raise BoxcarError(
            "exporting an R-CNN needs PyTorch and torchvision. Install boxcar-triton with its [torch] extra; "
            "the repository that it builds is served without them."
        )
