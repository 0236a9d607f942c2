"""What follows the backbone of a Faster or Mask R-CNN, with torchvision's conventions."""

import math

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.collect import collect
from boxcar_server.ops.head import Head
from boxcar_server.ops.keys import Keys
from boxcar_server.ops.levels import key_levels
from boxcar_server.ops.masks import class_masks
from boxcar_server.ops.nms import nms
from boxcar_server.ops.roi_align import roi_align
from boxcar_server.ops.table import rules_row
from boxcar_server.ops.top_k import top_k
from boxcar_server.spec import BOX_HEAD, MASK_HEAD, Spec
from boxcar_server.spec.rcnn import PyramidLevel, Rcnn
from boxcar_server.stages.common import constant, detection_stages
from boxcar_server.stages.stage import FOUND, MASKS, TABLE, LoadNetwork, Stage, Tensors

PROPOSALS = "boxcar_proposals"
_MAX_LOG_SIZE = math.log(1000 / 16)
_SMALLEST_PROPOSAL, _SMALLEST_DETECTION = 1e-3, 1e-2


def after_backbone(spec: Spec, load: LoadNetwork) -> list[Stage]:
    rcnn = spec.rcnn
    assert rcnn
    x, y, width, height = (1 / weight for weight in rcnn.box_weights)

    def head_of(tensors: Tensors) -> Head:
        logits, proposals = tensors["class_logits"], tensors[PROPOSALS]
        return Head(
            boxes=tensors["box_deltas"].reshape(*logits.shape, 4),
            scores=logits,
            proposals_xyxy=proposals.canvas_xyxy,
            row_counts=proposals.counts,
            variances=(x, y, width, height),
            max_log_size=_MAX_LOG_SIZE,
            activation="softmax",
            background=0,
        )

    stages = [
        _proposal_stage(spec, rcnn),
        _pool_stage("box_pool", spec, rcnn, boxes=PROPOSALS, network=BOX_HEAD),
        Stage(BOX_HEAD, load(BOX_HEAD)),
        *detection_stages(spec, head_of, clip=True, min_size=_SMALLEST_DETECTION),
    ]
    if MASK_HEAD in spec.networks:
        stages += [
            _pool_stage("mask_pool", spec, rcnn, boxes=FOUND, network=MASK_HEAD),
            Stage(MASK_HEAD, load(MASK_HEAD)),
            Stage("masks", lambda tensors: {MASKS: class_masks(tensors["mask_logits"], tensors[FOUND])}),
        ]
    return stages


def _proposal_stage(spec: Spec, rcnn: Rcnn) -> Stage:
    """The best anchors of each level, decoded, then NMS with the level for a class."""
    per_level = [_anchors_cxcywh(level) for level in rcnn.levels]
    sizes, levels = [len(anchors) for anchors in per_level], len(per_level)
    anchors, starts = (
        constant(spec, np.concatenate(per_level)),
        constant(spec, np.cumsum([0, *sizes], dtype=np.int32)),
    )
    each = min(rcnn.candidates_per_level, max(sizes))
    full = constant(spec, np.full(spec.limits.pooled_batch, levels * each, np.int32))
    row = rules_row(
        score_threshold=0,
        iou_threshold=rcnn.proposal_iou_threshold,
        max_detections=rcnn.proposals,
        flags=0,
        wanted=np.ones(levels, bool),
    )
    rules = constant(spec, np.tile(row, (spec.limits.pooled_batch, 1)))
    with np.errstate(divide="ignore"):
        least_logit = float(np.log(rcnn.proposal_score_threshold) - np.log1p(-rcnn.proposal_score_threshold))

    def run(tensors: Tensors) -> Tensors:
        logits, table = tensors["objectness"], tensors[TABLE]
        frames = len(table)
        best = top_k(key_levels(logits, starts, longest=max(sizes), threshold=least_logit), k=each)
        ranked = top_k(Keys(best.values.reshape(frames, -1), full[:frames]), k=levels * each)
        head = Head(tensors["deltas"], logits[..., None], anchors_cxcywh=anchors, max_log_size=_MAX_LOG_SIZE)
        candidates = decode_boxes(
            head, ranked, table, class_count=levels, clip=True, min_size=_SMALLEST_PROPOSAL
        )
        return {PROPOSALS: collect(candidates, nms(candidates, rules[:frames], room=rcnn.proposals), table)}

    return Stage("proposals", run)


def _pool_stage(name: str, spec: Spec, rcnn: Rcnn, *, boxes: str, network: str) -> Stage:
    ((target, shape),) = spec.networks[network].inputs.items()

    def run(tensors: Tensors) -> Tensors:
        pooled = roi_align(
            [tensors[f"features_{level}"] for level in range(len(rcnn.feature_scales))],
            tensors[boxes].canvas_xyxy,
            tensors[boxes].counts,
            scales=rcnn.feature_scales,
            size=shape[1],
            sampling_ratio=rcnn.sampling_ratio,
            aligned=False,
            canonical_size=rcnn.canonical_size,
            canonical_level=rcnn.canonical_level,
        )
        return {target: pooled}

    return Stage(name, run)


def _anchors_cxcywh(level: PyramidLevel) -> Array:
    """By row, then column, then shape."""
    first = np.array(level.anchors_xyxy, np.float32)
    cells_yx = np.mgrid[: level.height, : level.width].reshape(2, -1).T * level.stride_yx
    centres = cells_yx[:, None, ::-1] + (first[:, :2] + first[:, 2:]) / 2
    sizes = np.broadcast_to(first[:, 2:] - first[:, :2], centres.shape)
    return np.concatenate([centres, sizes], axis=2).reshape(-1, 4).astype(np.float32)
