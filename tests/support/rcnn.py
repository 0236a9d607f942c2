"""Small R-CNNs with seeded random weights. Importing this module imports PyTorch."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch import nn
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation, FrozenBatchNorm2d, MultiScaleRoIAlign

CLASSES, CHANNELS = 6, 16


def small_rcnn(*, masks=True, seed=0, **options):
    """A Mask R-CNN or Faster R-CNN for a 256x256 canvas. `options` go to torchvision's constructor."""
    torch.manual_seed(seed)
    settings = {
        "min_size": 160,
        "max_size": 256,
        "rpn_anchor_generator": AnchorGenerator((12, 24, 48, 96, 160), (0.5, 1.0, 2.0)),
        "rpn_pre_nms_top_n_test": 150,
        "rpn_post_nms_top_n_test": 200,
        "box_roi_pool": _pool(7),
        "box_head": TwoMLPHead(CHANNELS * 7 * 7, 64),
        "box_predictor": FastRCNNPredictor(64, CLASSES),
        "box_score_thresh": 0.5,
        "box_nms_thresh": 0.3,
        "box_detections_per_img": 40,
    }
    if masks:
        settings["mask_roi_pool"] = _pool(14)
        settings["mask_head"] = MaskRCNNHeads(CHANNELS, (CHANNELS,), 1)
        settings["mask_predictor"] = MaskRCNNPredictor(CHANNELS, CHANNELS, CLASSES)
    backbone = options.pop("backbone", None) or _backbone()
    return spread_scores((MaskRCNN if masks else FasterRCNN)(backbone, **settings | options))


def _pool(side):
    """Its canonical size is small, so that regions on a small canvas reach every level."""
    return MultiScaleRoIAlign(["0", "1", "2", "3"], side, 2, canonical_scale=36)


def _backbone():
    widths = (3, 8, 12, 16, 24, 32)
    stages = OrderedDict(
        (f"stage{n}", Conv2dNormActivation(widths[n], widths[n + 1], stride=2, norm_layer=FrozenBatchNorm2d))
        for n in range(5)
    )
    for _, norm, _ in stages.values():
        for statistic in (norm.weight, norm.running_var):
            statistic.uniform_(0.5, 1.5)
        for statistic in (norm.bias, norm.running_mean):
            statistic.normal_(0, 0.2)
    returned = {f"stage{n + 1}": str(n) for n in range(4)}
    return BackboneWithFPN(nn.Sequential(stages), returned, widths[2:], CHANNELS)


@torch.no_grad()
def spread_scores(model):
    """Rescale each layer, in one pass over a photo, so that scores spread out and boxes overlap.

    As initialised, every class scores the same and a deep backbone overflows FP16.
    """
    predictor, rpn = model.roi_heads.box_predictor, model.rpn.head
    spreads = {rpn.cls_logits: 1.5, rpn.bbox_pred: 0.2, predictor.cls_score: 1.5, predictor.bbox_pred: 0.7}
    if model.roi_heads.has_mask():
        spreads[model.roi_heads.mask_predictor[-1]] = 6.0  # a trained head is sure of most cells

    def standardize(layer, inputs, output):
        hooks.pop(layer).remove()
        gain = spreads.get(layer, 1.0) / output.std()
        layer.weight *= gain
        if layer.bias is not None:
            layer.bias.sub_(output.transpose(0, 1).flatten(1).mean(1)).mul_(gain)
        return layer(*inputs)

    layers = [
        each for each in model.modules() if isinstance(each, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    ]
    hooks = {layer: layer.register_forward_hook(standardize) for layer in layers}
    threshold, model.roi_heads.score_thresh = model.roi_heads.score_thresh, 0.0
    model.eval()([as_tensor(np.asarray(sample_photo("astronaut.png"))).to(layers[0].weight.device)])
    model.roi_heads.score_thresh = threshold
    return model


def sample_photo(name):
    return Image.open(Path(skimage.data.__file__).with_name(name)).convert("RGB")


def as_tensor(frame):
    return torch.tensor(frame).permute(2, 0, 1) / 255


@torch.no_grad()
def detect_on_canvas(model, frame, canvas_hw):
    """torchvision's answer for an RGB frame, when its own resized input is padded out to the canvas.

    The model must have run once already: its pools infer their scales from the first photo's unpadded size.
    """
    images, _ = model.transform([as_tensor(frame).to(next(model.parameters()).device)])
    rows, columns = images.tensors.shape[-2:]
    padded = nn.functional.pad(images.tensors, (0, canvas_hw[1] - columns, 0, canvas_hw[0] - rows))
    maps = model.backbone(padded)
    maps = {"0": maps} if torch.is_tensor(maps) else maps
    proposals, _ = model.rpn(ImageList(padded, images.image_sizes), maps)
    found, _ = model.roi_heads(maps, proposals, images.image_sizes)
    (found,) = model.transform.postprocess(found, images.image_sizes, [frame.shape[:2]])
    return {name: values.cpu().numpy() for name, values in found.items()}
