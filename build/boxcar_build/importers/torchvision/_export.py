"""An R-CNN's networks as ONNX graphs whose only varying axis is the batch."""

import copy
import io
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from boxcar import InvalidInputError
from boxcar_build.importers.torchvision._networks import Backbone, RegionHead
from boxcar_server.spec import BACKBONE, BOX_HEAD, MASK_HEAD, Network

OPSET = 17


def inference_copy(module: nn.Module) -> nn.Module:
    """A copy to cut up: on the CPU, in FP32, and with norm layers that the exporter folds away."""
    module = copy.deepcopy(module).cpu().float()
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, FrozenBatchNorm2d):
                setattr(parent, name, _as_batch_norm(child))
    return module.eval()


def _as_batch_norm(frozen: Any) -> nn.Module:
    """The statistics go into the scale and shift, since only a frozen norm's eps may be 0."""
    norm = nn.BatchNorm2d(len(frozen.weight))
    scale = frozen.weight * (frozen.running_var + frozen.eps).rsqrt()
    norm.weight = nn.Parameter(scale)
    norm.bias = nn.Parameter(frozen.bias - frozen.running_mean * scale)
    norm.running_var = torch.full_like(scale, 1 - norm.eps)
    return norm


def export_networks(module: Any, networks: Mapping[str, Network]) -> dict[str, onnx.ModelProto]:
    heads = module.roi_heads
    parts: dict[str, nn.Module] = {
        BACKBONE: Backbone(module, networks[BACKBONE]),
        BOX_HEAD: RegionHead(heads.box_head, heads.box_predictor, networks[BOX_HEAD]),
    }
    if MASK_HEAD in networks:
        parts[MASK_HEAD] = RegionHead(heads.mask_head, heads.mask_predictor, networks[MASK_HEAD])
    return {name: _export(name, part, networks[name]) for name, part in parts.items()}


def _export(name: str, part: nn.Module, network: Network) -> onnx.ModelProto:
    shapes = network.inputs | network.outputs
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            # Heights and widths are meant to become constants, which is what the tracer warns of.
            warnings.simplefilter("ignore")
            torch.onnx.export(
                part.eval(),
                tuple(torch.zeros(1, *shape) for shape in network.inputs.values()),
                file,
                input_names=list(network.inputs),
                output_names=list(network.outputs),
                dynamic_axes={tensor: {0: "batch"} for tensor in shapes},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise InvalidInputError(
            f"the model's {name} cannot be exported to ONNX. Replace the layer that PyTorch names with one "
            f"that torch.onnx.export takes at opset {OPSET}: {error}"
        ) from error
    model = onnx.load_from_string(file.getvalue())
    for output in model.graph.output:
        shape: list[str | int] = ["batch", *shapes[output.name]]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))
    return model
