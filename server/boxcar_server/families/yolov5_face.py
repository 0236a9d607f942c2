"""[B, A, 5 + 2 * points + classes]: YOLOv5's head, with landmarks between the objectness and the scores."""

import dataclasses

import numpy as np

from boxcar_server.families import decoded
from boxcar_server.families.evidence import are_decoded, are_logits, are_probabilities, box_layout, medians
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import cell_anchors, grid_size, grid_strides
from boxcar_server.families.rows import are_points, find_rows, leading_probabilities, with_confidence
from boxcar_server.families.tensor import Tensor, concatenate

RAW_COLUMNS, STRIDES = 16, (8, 16, 32)
NEEDS_ANCHORS = (
    "It is a YOLOv5-face without its decoding, and the file does not hold its anchors. Write a boxcar.yaml "
    "that names it as `source` and gives those that it was trained with. The published models have\n"
    "  head: {anchors: [4,5, 8,10, 13,16, 23,29, 43,55, 73,105, 146,217, 231,300, 335,433]}"
)


def match(sample: Sample) -> Match | None:
    if raw := _raw_rows(sample):
        if len(sample.head.anchors or ()) != 6 * len(STRIDES):
            return dataclasses.replace(_describe(raw, 1, sample), fault=NEEDS_ANCHORS)
        return _describe(_decode(raw, sample), 1, sample)
    rows = find_rows(sample)
    if rows is None or "prototypes" in rows.roles or not are_probabilities(rows.values[:, 4]):
        return None
    classes = leading_probabilities(rows.values[:, :4:-1])
    if not classes or not are_points(rows.values[:, 5:-classes], sample):
        return None
    if not grid_strides(len(rows.values), sample, per_cell=3) or not are_decoded(rows.values[:, :4], sample):
        return None
    return _describe(sample.tensors[rows.roles["rows"]], classes, sample)


def _describe(rows: Tensor, classes: int, sample: Sample) -> Match:
    boxes, keypoints = rows.columns(0, 4), with_confidence(rows.columns(5, -classes))
    roles = {"boxes": boxes, "objectness": rows.columns(4, 5), "scores": rows.columns(-classes)}
    head = {**box_layout(boxes.values, sample), "keypoints": keypoints.shape[2] // 3}
    return Match(roles | {"keypoints": keypoints}, classes, head=head)


def _raw_rows(sample: Sample) -> Tensor | None:
    """From [1,A,16], or from [1,3,h,w,16], [1,3,16,h,w] or [1,48,h,w] for each level."""
    levels = []
    for stride in STRIDES:
        size = grid_size(sample.height, sample.width, stride)
        for tensor in sample.tensors.values():
            if tensor.shape[1:] == (3, *size, RAW_COLUMNS):
                levels.append(tensor.reshape(-1, RAW_COLUMNS))
            elif tensor.shape[1:] in ((3, RAW_COLUMNS, *size), (3 * RAW_COLUMNS, *size)):
                levels.append(
                    tensor.reshape(3, RAW_COLUMNS, -1).transpose(0, 1, 3, 2).reshape(-1, RAW_COLUMNS)
                )
    parts = levels or list(sample.tensors.values())[:1]
    if not parts or (rows := concatenate(parts, axis=1)).shape[2:] != (RAW_COLUMNS,):
        return None
    fits = grid_strides(rows.shape[1], sample, per_cell=3) == STRIDES and are_logits(rows.values[..., 4:5])
    # The only class is likely in every row, where a YOLOv5 of 11 classes would have ten unlikely ones.
    landmarks, (score,) = np.split(medians(rows.values[..., 5:]), [10])
    return rows if fits and np.abs(landmarks).max() < 2 and score > 0 else None


def _decode(raw: Tensor, sample: Sample) -> Tensor:
    """A level's rows hold every cell for its first anchor, then for its second and third."""
    grids = [
        cell_anchors(sample.height, sample.width, (stride,), 0, 1) for stride in STRIDES for _ in range(3)
    ]
    corners, strides = np.split(np.concatenate(grids), 2, axis=1)
    sizes = np.reshape(sample.head.anchors or (), (-1, 2)).repeat([len(grid) for grid in grids], axis=0)
    centres = raw.columns(0, 2).sigmoid() * (2 * strides) + (corners - strides / 2)
    half_root = raw.columns(2, 4).sigmoid()
    landmarks = raw.columns(5, 15) * np.tile(sizes, 5) + np.tile(corners, 5)
    parts = centres, half_root * half_root * (4 * sizes), raw.columns(4, 5).sigmoid(), landmarks
    return concatenate([*parts, raw.columns(15).sigmoid()], axis=2)


FAMILY = Family("yolov5-face", "YOLOv5-face and its like", match, decoded.read, own_keys=("anchors",))
