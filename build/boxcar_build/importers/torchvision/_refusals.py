"""What the R-CNN stages cannot reproduce, refused before anything is exported."""

import inspect
from typing import Any

from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

from boxcar import InvalidInputError
from boxcar_server.spec import Spec

FAMILY = "rcnn"

_REPLACED_BY_KERNELS = {
    "": GeneralizedRCNN,
    "transform": GeneralizedRCNNTransform,
    "rpn": RegionProposalNetwork,
    "rpn.anchor_generator": AnchorGenerator,
    "roi_heads": RoIHeads,
    "roi_heads.box_roi_pool": MultiScaleRoIAlign,
}


def check_servable(module: Any, asked: Spec) -> None:
    if not isinstance(module, GeneralizedRCNN):
        raise InvalidInputError(
            f"a {type(module).__name__} is not a torchvision FasterRCNN or MaskRCNN. "
            "Export other detectors to ONNX and build from that file."
        )
    for path, kind in _REPLACED_BY_KERNELS.items():
        _check_stock(module, path, kind)
    if module.roi_heads.has_keypoint():
        raise InvalidInputError(
            "an R-CNN's keypoint head cannot be served. "
            "Set module.roi_heads.keypoint_roi_pool = None to serve its boxes alone."
        )
    _check_pools(module)
    if asked.family not in (None, FAMILY):
        raise InvalidInputError(f"this model's family is {FAMILY}, not {asked.family}. Leave family out.")
    if "topology" in asked.model_fields_set and asked.topology != "fused":
        raise InvalidInputError("an R-CNN is served only with the fused topology. Leave topology out.")


def _check_stock(module: Any, path: str, kind: type) -> None:
    found = type(module.get_submodule(path))
    methods = [name for name, member in vars(kind).items() if inspect.isfunction(member)]
    own = [name for name in methods if getattr(found, name, None) is not getattr(kind, name)]
    if set(own) - {"__init__", "__repr__"}:
        raise InvalidInputError(
            f"{path or 'the model'} is a {found.__name__}, whose code differs from {kind.__name__}'s. "
            f"Boxcar's kernels replace that part, so the answers could differ. Use a plain {kind.__name__}; "
            "the backbone, heads and predictors may be any modules."
        )


def _check_pools(module: Any) -> None:
    heads = module.roi_heads
    pools = [heads.box_roi_pool]
    if heads.has_mask():
        _check_stock(module, "roi_heads.mask_roi_pool", MultiScaleRoIAlign)
        pools.append(heads.mask_roi_pool)
    for pool in pools:
        if pool.output_size[0] != pool.output_size[1]:
            raise InvalidInputError(
                f"RoIAlign's output_size must be square, got {pool.output_size}. "
                "Train the model again with a square one."
            )
    for setting in ("featmap_names", "sampling_ratio", "canonical_scale", "canonical_level"):
        for_boxes, for_masks = getattr(pools[0], setting), getattr(pools[-1], setting)
        if for_boxes != for_masks:
            raise InvalidInputError(
                f"box_roi_pool and mask_roi_pool must share {setting}, got {for_boxes} and {for_masks}. "
                "Set module.roi_heads.mask_roi_pool = None to serve its boxes alone."
            )
