"""The three networks of an R-CNN as PyTorch modules, and the tensors that each takes and gives.

Feature maps and pooled regions are channels-last. That is TensorRT's own layout in FP16, and it lets
RoIAlign read each sample's channels from consecutive addresses.
"""

# PyTorch is optional, so its classes may be unknown to the type checker.
# mypy: allow-subclassing-any

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, TwoMLPHead

from boxcar import InvalidInputError
from boxcar_server.spec import BOX_HEAD, MASK_HEAD, Network
from boxcar_server.spec.input import Input
from boxcar_server.spec.rcnn import PyramidLevel


def feature_maps(backbone: nn.Module, images: Tensor) -> dict[str, Tensor]:
    maps = backbone(images)
    return {"0": maps} if isinstance(maps, Tensor) else dict(maps)


def pooled_maps(maps: dict[str, Tensor], pool: Any) -> list[Tensor]:
    return [features for name, features in maps.items() if name in pool.featmap_names]


def backbone_network(canvas: Input, pooled: Sequence[Tensor], levels: Sequence[PyramidLevel]) -> Network:
    anchors = sum(level.height * level.width * len(level.anchors_xyxy) for level in levels)
    maps = {f"features_{n}": tuple(_channels_last(features).shape[1:]) for n, features in enumerate(pooled)}
    return Network(
        inputs={"images": (3, canvas.height, canvas.width)},
        outputs={**maps, "objectness": (anchors,), "deltas": (anchors, 4)},
    )


def head_networks(heads: Any, channels: int, proposals: int, detections: int) -> dict[str, Network]:
    """The shapes come from running each head on one region."""
    with torch.no_grad():
        region = torch.zeros(1, channels, *heads.box_roi_pool.output_size)
        classes = heads.box_predictor(heads.box_head(region))[0].shape[1]
        networks = {
            BOX_HEAD: Network(
                inputs={"box_features": (proposals, *region.shape[2:], channels)},
                outputs={"class_logits": (proposals, classes), "box_deltas": (proposals, classes * 4)},
            )
        }
        if heads.has_mask():
            region = torch.zeros(1, channels, *heads.mask_roi_pool.output_size)
            masks = heads.mask_predictor(heads.mask_head(region)).shape[1:]
            if masks != (classes, masks[-1], masks[-1]):
                raise InvalidInputError(
                    f"mask_predictor must give {classes} square masks, one a class, got {tuple(masks)}"
                )
            networks[MASK_HEAD] = Network(
                inputs={"mask_features": (detections, *region.shape[2:], channels)},
                outputs={"mask_logits": (detections, *masks)},
            )
    return networks


class Backbone(nn.Module):
    """The backbone, its pyramid and the RPN's head. Anchors run by level, row, column, then shape."""

    def __init__(self, module: Any, network: Network) -> None:
        super().__init__()
        self.body, self.head, self.pool = module.backbone, module.rpn.head, module.roi_heads.box_roi_pool
        *self.map_shapes, _, self.deltas_shape = network.outputs.values()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with _ConstantUpsampling():
            maps = feature_maps(self.body, images)
        objectness, deltas = (
            torch.cat([_channels_last(level).flatten(1) for level in levels], dim=1)
            for levels in self.head(list(maps.values()))
        )
        pooled = pooled_maps(maps, self.pool)[: len(self.map_shapes)]
        return *map(_channels_last, pooled), objectness, deltas.reshape(-1, *self.deltas_shape)


class RegionHead(nn.Module):
    """A head and its predictor, run on all the regions of all frames as one batch."""

    def __init__(self, head: nn.Module, predictor: nn.Module, network: Network) -> None:
        super().__init__()
        ((_, *self.region_shape),) = network.inputs.values()
        self.output_shapes = list(network.outputs.values())
        self.head, self.predictor = _flattening_channels_last(head, self.region_shape), predictor

    def forward(self, regions: Tensor) -> tuple[Tensor, ...]:
        found = self.predictor(self.head(regions.reshape(-1, *self.region_shape).permute(0, 3, 1, 2)))
        outputs = [found] if isinstance(found, Tensor) else found
        return tuple(out.reshape(-1, *shape) for out, shape in zip(outputs, self.output_shapes, strict=True))


def _channels_last(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1)


class _ChannelsLast(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return _channels_last(features)


def _flattening_channels_last(head: Any, region_shape: Sequence[int]) -> Any:
    """Reorder the weights of a stock head's first linear layer, so that its input needs no transpose."""
    if type(head) is TwoMLPHead:
        linear, head = head.fc6, nn.Sequential(_ChannelsLast(), head)
    elif type(head) is FastRCNNConvFCHead and any(isinstance(layer, nn.Linear) for layer in head):
        at = next(n for n, layer in enumerate(head) if isinstance(layer, nn.Flatten))
        layers = list(head)
        linear, head = layers[at + 1], nn.Sequential(*layers[:at], _ChannelsLast(), *layers[at:])
    else:
        return head
    by_cell = linear.weight.detach().unflatten(1, (-1, math.prod(region_shape[:2]))).transpose(1, 2)
    linear.weight = nn.Parameter(by_cell.flatten(1))
    return head


class _ConstantUpsampling(TorchFunctionMode):
    """Give nearest-neighbour upsampling a factor in place of a size, which the engine would have to
    work out from the batch."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        size = kwargs.get("size")
        if func is nn.functional.interpolate and kwargs["mode"] == "nearest" and isinstance(size, Sequence):
            factors = [int(new) / int(old) for new, old in zip(size, args[0].shape[2:], strict=True)]
            if all(factor.is_integer() for factor in factors):
                return func(args[0], scale_factor=factors)
        return func(*args, **kwargs)
