"""Overfit a small Mask R-CNN to a few COCO photos, so that rcnn_ap.py has a trained model to compare on.

    python benchmarks/overfit_mask_rcnn.py COCO_DIR resnet18.safetensors overfit.safetensors

COCO_DIR holds instances.json and images/. The second file holds the weights of timm/resnet18.a1_in1k.
The model has seen every photo that it is scored on: its AP shows parity, not quality.
"""

import argparse
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pycocotools.coco import COCO
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

CANVAS, CHANNELS, HIDDEN = 320, 64, 512
BODY_RATE, HEAD_RATE, WARM_UP = 2e-4, 1e-3, 0.05

Target = dict[str, torch.Tensor]
Example = tuple[torch.Tensor, tuple[int, int], Target]
Batch = tuple[ImageList, list[Target]]


def small_mask_rcnn(classes: int, canvas: int) -> MaskRCNN:
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=3)
    backbone.fpn = FeaturePyramidNetwork([64, 128, 256, 512], CHANNELS, LastLevelMaxPool())
    backbone.out_channels = CHANNELS
    box_pool, mask_pool = (MultiScaleRoIAlign(list("0123"), side, 2, canonical_scale=112) for side in (7, 14))
    model = MaskRCNN(
        backbone,
        min_size=canvas,
        max_size=canvas,
        rpn_anchor_generator=AnchorGenerator((16, 32, 64, 128, 256), (0.5, 1.0, 2.0)),
        rpn_pre_nms_top_n_train=500,
        rpn_post_nms_top_n_train=500,
        rpn_post_nms_top_n_test=500,
        box_roi_pool=box_pool,
        box_head=TwoMLPHead(CHANNELS * 7 * 7, HIDDEN),
        box_predictor=FastRCNNPredictor(HIDDEN, classes),
        box_batch_size_per_image=192,
        mask_roi_pool=mask_pool,
        mask_head=MaskRCNNHeads(CHANNELS, (CHANNELS,) * 3, 1),
        mask_predictor=MaskRCNNPredictor(CHANNELS, CHANNELS, classes),
    )
    # The pools keep the scales that they infer from their first photo, which padding would make wrong.
    with torch.no_grad():
        model.eval()([torch.zeros(3, canvas, canvas)])
    return model


def read_photos(folder: Path, count: int | None) -> tuple[COCO, dict[int, NDArray[np.uint8]]]:
    """The annotations, and the first `count` photos by id. Class n is the n-th category, from 1."""
    coco = COCO(folder / "instances.json")
    coco.imgs = dict(sorted(coco.imgs.items())[:count])  # which COCOeval then keeps to
    files = {n: folder / "images" / image["file_name"] for n, image in coco.imgs.items()}
    return coco, {n: np.array(Image.open(file).convert("RGB")) for n, file in files.items()}


def examples_of(
    coco: COCO, photos: dict[int, NDArray[np.uint8]], model: MaskRCNN, device: str
) -> Iterator[Example]:
    """Each photo's canvas, size on it and targets, resized once and left on the device."""
    class_of = {category: n for n, category in enumerate(sorted(coco.cats), start=1)}
    canvas = model.transform.max_size
    for image_id, photo in photos.items():
        objects = [
            each for each in coco.imgToAnns[image_id] if not each["iscrowd"] and min(each["bbox"][2:]) > 1
        ]
        if not objects:
            continue
        boxes_xywh = torch.tensor([each["bbox"] for each in objects], dtype=torch.float32)
        target = {
            "boxes": torch.cat([boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]], dim=1),
            "labels": torch.tensor([class_of[each["category_id"]] for each in objects]),
            "masks": torch.tensor(np.stack([coco.annToMask(each) for each in objects])),
        }
        images, (target,) = model.transform([torch.tensor(photo).permute(2, 0, 1) / 255], [target])
        rows, columns = images.tensors.shape[-2:]
        pixels = nn.functional.pad(images.tensors[0], (0, canvas - columns, 0, canvas - rows))
        yield (
            pixels.to(device),
            images.image_sizes[0],
            {name: value.to(device) for name, value in target.items()},
        )


def batches_of(examples: Sequence[Example], size: int) -> Iterator[Batch]:
    order = itertools.chain.from_iterable(torch.randperm(len(examples)).tolist() for _ in itertools.count())
    while True:
        pixels, sizes, targets = zip(*(examples[n] for n in itertools.islice(order, size)), strict=True)
        canvases = torch.stack(pixels).contiguous(memory_format=torch.channels_last)
        yield ImageList(canvases, list(sizes)), list(targets)


def losses_of(model: MaskRCNN, images: ImageList, targets: list[Target]) -> dict[str, torch.Tensor]:
    with torch.autocast("cuda", torch.bfloat16, enabled=images.tensors.is_cuda):
        maps = model.backbone(images.tensors)
    maps = {name: features.float().contiguous() for name, features in maps.items()}  # anchors take this dtype
    proposals, rpn_losses = model.rpn(images, maps, targets)
    return rpn_losses | model.roi_heads(maps, proposals, images.image_sizes, targets)[1]


def pad_regions(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """cuDNN plans afresh for each new number of regions, so allow few. The loss skips the spare rows."""
    return nn.functional.pad(inputs[0], (0, 0, 0, 0, 0, 0, 0, -len(inputs[0]) % 64))


def train(model: MaskRCNN, batches: Iterator[Batch], seconds: float) -> None:
    """The learning rate follows the clock, so the schedule fits the budget at any speed."""
    body = set(model.backbone.body.parameters())
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [each for each in trained if (each in body) is in_body]} for in_body in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0)
    model.roi_heads.mask_head.register_forward_pre_hook(pad_regions)
    sum(losses_of(model, *next(batches)).values()).backward()  # loads the kernels before the clock starts
    started, step = time.monotonic(), 0
    while (spent := (time.monotonic() - started) / seconds) < 1:
        for group, rate in zip(optimizer.param_groups, (BODY_RATE, HEAD_RATE), strict=True):
            group["lr"] = rate * min(spent / WARM_UP, (step + 1) / 20, math.cos(spent * math.pi / 2))
        optimizer.zero_grad()
        losses = losses_of(model, *next(batches))
        sum(losses.values()).backward()
        nn.utils.clip_grad_norm_(trained, 5, error_if_nonfinite=True)
        optimizer.step()
        if (step := step + 1) % 50 == 1:
            print(
                f"step {step}, {spent:.0%}:",
                *(f"{name} {loss:.3f}" for name, loss in losses.items()),
                flush=True,
            )
    print(f"{step} steps in {seconds:g} s")


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--canvas", type=int, default=CANVAS, help="its side, a multiple of 32")
    parser.add_argument("--photos", type=int, help="use only the first so many")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("coco_dir", "body", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="of training")
    parser.add_argument("--batch", type=int, default=8)
    add_shared_options(parser)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    coco, photos = read_photos(args.coco_dir, args.photos)
    model = small_mask_rcnn(len(coco.cats) + 1, args.canvas).train()
    body = load_file(args.body)
    model.backbone.body.load_state_dict({name: body[name] for name in model.backbone.body.state_dict()})
    examples = list(examples_of(coco, photos, model, device))
    model.to(device).backbone.to(memory_format=torch.channels_last)
    train(model, batches_of(examples, args.batch), args.seconds)
    save_file({name: value.half().contiguous() for name, value in model.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
