"""Post-processing as YOLO users run it today: PyTorch and torchvision on the GPU, an image at a time."""

import torch
import torch.nn.functional as F
import torchvision

CLASS_SHIFT, MOST_CANDIDATES = 7680, 30_000


@torch.inference_mode()
def per_image(
    head: torch.Tensor,
    prototypes: torch.Tensor | None,
    *,
    classes: int,
    score: float,
    iou: float,
    most: int = 300,
) -> list[tuple[torch.Tensor, torch.Tensor | None]]:
    """`head` is (B, 4 + classes + P, A). Returns for each image its rows, and its masks on the canvas."""
    promising = head[:, 4 : 4 + classes].amax(1) > score
    head = head.transpose(1, 2)
    centre, half = head[..., :2], head[..., 2:4] / 2
    head = torch.cat([centre - half, centre + half, head[..., 4:]], 2)
    results = []
    for image, rows in enumerate(head):
        rows = rows[promising[image]].float()
        scores, labels = rows[:, 4 : 4 + classes].max(1, keepdim=True)
        rows = torch.cat([rows[:, :4], scores, labels, rows[:, 4 + classes :]], 1)
        if len(rows) > MOST_CANDIDATES:
            rows = rows[rows[:, 4].topk(MOST_CANDIDATES).indices]
        rows = rows[torchvision.ops.nms(rows[:, :4] + rows[:, 5:6] * CLASS_SHIFT, rows[:, 4], iou)[:most]]
        results.append(
            (rows, None if prototypes is None or not len(rows) else _masks(prototypes[image], rows))
        )
    torch.cuda.synchronize()
    return results


def _masks(prototypes: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    _, height, width = prototypes.shape
    logits = (rows[:, 6:] @ prototypes.flatten(1).float()).view(-1, height, width)
    x1, y1, x2, y2 = (rows[:, :4, None] / 4).chunk(4, 1)
    x, y = torch.arange(width, device="cuda")[None, None], torch.arange(height, device="cuda")[None, :, None]
    logits = logits * ((x >= x1) & (x < x2)) * ((y >= y1) & (y < y2))
    return F.interpolate(logits[None], scale_factor=4, mode="bilinear")[0] > 0


def one_batched_nms(
    boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, iou: float
) -> torch.Tensor:
    kept = torchvision.ops.batched_nms(boxes, scores, groups, iou)
    torch.cuda.synchronize()
    return kept


def rotated_per_image(head_bca: torch.Tensor, score: float, iou: float, most: int) -> list[torch.Tensor]:
    """Return each frame's kept rows: those that no better row of their class overlaps, by one full matrix."""
    kept = []
    for columns, passed in zip(head_bca, head_bca[:, 4:-1].amax(dim=1) > score, strict=True):
        (places,) = passed.nonzero(as_tuple=True)
        rows = columns.T[places]
        scores, classes = rows[:, 4:-1].max(dim=1)
        order = scores.argsort(descending=True, stable=True)
        rows, centres = rows[order], (rows[:, :2] + classes[:, None] * CLASS_SHIFT)[order]
        beaten = (_prob_ious(centres, rows[:, 2:4], rows[:, -1]).triu_(1) > iou).any(dim=0)
        kept.append(places[order[~beaten][:most]])
    return kept


def _prob_ious(centres: torch.Tensor, sizes: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    """One minus the Hellinger distance between the Gaussians of every two boxes."""
    (along, across), cos, sin = (sizes.square() / 12).T, angles.cos(), angles.sin()
    moments = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    xx, yy, xy = (moment[:, None] + moment for moment in moments)
    dx, dy = (axis[:, None] - axis for axis in centres.T)
    determinant, mean = xx * yy - xy * xy, (along * across).sqrt()
    apart = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (4 * determinant)
    distance = apart + (determinant / (4 * mean[:, None] * mean)).log() / 2
    return 1 - (1 - (-distance.clamp(min=0)).exp()).sqrt()
