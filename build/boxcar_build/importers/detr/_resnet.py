"""DETR's backbone: a ResNet of any depth, whose layers are read from the names of its weights."""

from collections.abc import Mapping
from typing import Any

from boxcar_build.importers.detr._graph import Graph, UnsupportedError

TIMM_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
_PLAIN = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False, "hidden_act": "relu"}


def output_stride(config: Mapping[str, Any]) -> int:
    """32, or 16 where the last stage is dilated. Refuses a backbone whose names would hide a difference."""
    backbone = config.get("backbone_config") or {}
    if backbone.get("model_type") == "resnet":
        odd = [key for key, usual in _PLAIN.items() if backbone.get(key, usual) != usual]
        if odd or (backbone.get("out_features") or ["stage4"])[-1] != "stage4":
            raise UnsupportedError(f"a ResNet with its own `{(odd or ['out_features'])[0]}`")
        return 32
    name = str(backbone.get("backbone") or config.get("backbone") or backbone.get("model_type") or "resnet50")
    if name.startswith("microsoft/resnet-"):
        return 32
    if name.removeprefix("timm/").split(".")[0] not in TIMM_RESNETS:
        raise UnsupportedError(f"the backbone {name}")
    options = {**(config.get("backbone_kwargs") or {}), **backbone}
    stride = options.get("output_stride") or (16 if config.get("dilation") and not backbone else 32)
    if stride not in (16, 32):
        raise UnsupportedError(f"an output stride of {stride}")
    return int(stride)


def resnet(graph: Graph, images: str, output_stride: int) -> str:
    maps = graph.op("Relu", graph.conv_norm(images, "resnet.conv1", "resnet.bn1", stride=2))
    maps = graph.op("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        dilated = stage == 4 and output_stride == 16
        maps = _block(graph, maps, f"resnet.layer{stage}.0", 1 if stage == 1 or dilated else 2, 1)
        for block in range(1, graph.count(f"resnet.layer{stage}.{{}}.conv1.weight")):
            maps = _block(graph, maps, f"resnet.layer{stage}.{block}", 1, 2 if dilated else 1)
    return maps


def _block(graph: Graph, maps: str, block: str, stride: int, dilation: int) -> str:
    """A bottleneck of three convolutions, or a basic block of two. The first 3x3 one strides."""
    layers = 3 if f"{block}.conv3.weight" in graph.weights else 2
    branch = maps
    for n in range(1, layers + 1):
        step = stride if n == layers - 1 else 1
        branch = graph.conv_norm(branch, f"{block}.conv{n}", f"{block}.bn{n}", stride=step, dilation=dilation)
        if n < layers:
            branch = graph.op("Relu", branch)
    if f"{block}.downsample.0.weight" in graph.weights:
        maps = graph.conv_norm(maps, f"{block}.downsample.0", f"{block}.downsample.1", stride=stride)
    return graph.op("Relu", graph.op("Add", branch, maps))
