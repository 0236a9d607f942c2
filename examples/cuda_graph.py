"""A PyTorch module, NMS and RoIAlign, captured as one CUDA graph.

    python examples/cuda_graph.py

The module is a small detector with random weights. Put your own in its place.
"""

from collections.abc import Callable

import torch

import boxcar_server

STRIDE, CLASSES = 16, 5
Tensors = tuple[torch.Tensor, ...]


class TinyDetector(torch.nn.Module):
    """Each cell of its feature map predicts a box about itself, and a score for each class."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = torch.nn.Conv2d(3, 32, STRIDE, stride=STRIDE)
        self.head = torch.nn.Conv2d(32, 4 + CLASSES, 1)

    def forward(self, images: torch.Tensor) -> Tensors:
        features = self.backbone(images)
        rows = self.head(features).flatten(2).transpose(1, 2).sigmoid()
        cells, across = torch.arange(rows.shape[1], device=images.device), features.shape[3]
        centres = (torch.stack([cells % across, cells // across], dim=1) + 0.5) * STRIDE
        boxes_xyxy = torch.cat([centres - 64 * rows[..., :2], centres + 64 * rows[..., 2:4]], dim=2)
        scores, class_ids = rows[..., 4:].max(dim=2)
        return features, boxes_xyxy, scores, class_ids


@torch.no_grad()
def detect(model: torch.nn.Module, images: torch.Tensor) -> Tensors:
    """Return up to 100 boxes a frame, a 7x7 crop of the features under each, and how many are real."""
    features, boxes_xyxy, scores, class_ids = model(images)
    indices, counts = boxcar_server.nms(
        boxes_xyxy, scores, iou_threshold=0.5, class_ids=class_ids, max_detections=100, score_threshold=0.65
    )
    kept_xyxy = boxes_xyxy.take_along_dim(indices.clamp(min=0).long()[..., None], dim=1)
    crops = boxcar_server.roi_align(
        features, kept_xyxy, counts, output_size=7, spatial_scale=1 / STRIDE, aligned=True
    )
    return kept_xyxy, crops, counts


def captured(model: torch.nn.Module, example: torch.Tensor) -> Callable[[torch.Tensor], Tensors]:
    """Return `detect` as a graph, for images shaped like the example. Each call refills the same tensors."""
    held, graph = example.clone(), torch.cuda.CUDAGraph()
    detect(model, held)  # The first call compiles the kernels.
    with torch.cuda.graph(graph):
        results = detect(model, held)

    def replay(images: torch.Tensor) -> Tensors:
        held.copy_(images)
        graph.replay()
        return results

    return replay


if __name__ == "__main__":
    model, images = TinyDetector().cuda().eval(), torch.randn(8, 3, 320, 320, device="cuda")
    _, crops, counts = captured(model, torch.zeros_like(images))(images)
    print(f"kept {counts.tolist()} boxes, and pooled {tuple(crops.shape)}")
