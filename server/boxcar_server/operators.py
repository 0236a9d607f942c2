"""NMS and RoIAlign as plain functions, for use after an engine or a module of one's own.

Both take NumPy arrays, or GPU arrays from any library that has DLPack. On a GPU they only enqueue
kernels and never wait, and their shapes do not depend on the data, so a CUDA graph can capture them.
Call each once before capturing, since that compiles its kernels.

PyTorch tensors give PyTorch tensors, made on PyTorch's current stream with its allocator. Other GPU
arrays give CuPy arrays, made on CuPy's current stream. Keep what a captured call returned for as long
as its graph, because the graph's working memory belongs to it.
"""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.parameter_kinds import fraction, whole
from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops.exchange import call
from boxcar_server.ops.plain_nms import plain_nms
from boxcar_server.ops.roi_align import MOST_LEVELS, MOST_SAMPLES
from boxcar_server.ops.roi_align import roi_align as pool

_MOST_FRAMES, _MOST_ROWS, _LARGEST_OUTPUT = 65535, 1 << 20, 1024


def nms(
    boxes_xyxy: Any,
    scores: Any,
    *,
    iou_threshold: float = 0.5,
    class_ids: Any = None,
    max_detections: int = 300,
    score_threshold: float | None = None,
) -> tuple[Any, Any]:
    """Keep each box unless a better one that is kept has an IoU with it above `iou_threshold`.

    Args:
        boxes_xyxy: (B, N, 4), with any strides. Flipped corners are put in order. The arithmetic is
            FP32 whatever the type, and a box with no area overlaps nothing.
        scores: (B, N). They may be logits. Among equal scores, the lower index is the better box.
        iou_threshold: From 0 to 1. An IoU that equals it suppresses nothing.
        class_ids: (B, N) whole numbers. With them, a box is suppressed only by one of its class.
        max_detections: K. The best K survivors of each frame are returned. There is no other cap.
        score_threshold: With it, only scores above it take part.

    A row takes no part if its box is not finite, its score is NaN or minus infinity, or its class id
    is negative. Any of those can pad a frame that has fewer than N boxes.

    Returns:
        (B, K) int32 indices into N, best score first and padded with -1, and (B,) int32 counts.
    """
    iou = fraction("iou_threshold", iou_threshold)
    room = whole("max_detections", max_detections, 1, _MOST_ROWS)
    least = -math.inf if score_threshold is None else score_threshold
    if not isinstance(least, Real) or math.isnan(least):
        raise InvalidInputError(f"score_threshold must be a number, got {score_threshold!r}")

    def run(boxes_xyxy: Array, scores: Array, class_ids: Array | None) -> tuple[Array, ...]:
        frames, rows = _check_boxes(boxes_xyxy)
        for name, array in (("scores", scores), ("class_ids", class_ids)):
            if array is not None and array.shape != (frames, rows):
                raise InvalidInputError(f"{name} must be {(frames, rows)} like the boxes, got {array.shape}")
        classes = None if class_ids is None else class_ids.astype(np.int32, order="C", copy=False)
        floats = _floating(boxes_xyxy), _floating(scores)
        return plain_nms(*floats, classes, score_threshold=float(least), iou_threshold=iou, room=room)

    indices, counts = call(run, boxes_xyxy, scores, class_ids)
    return indices, counts


def roi_align(
    features_nchw: Any,
    boxes_xyxy: Any,
    counts: Any = None,
    *,
    output_size: int,
    spatial_scale: float | Sequence[float],
    aligned: bool,
    sampling_ratio: int = 0,
) -> Any:
    """Pool each box from a feature map, or from the level of a pyramid that suits its size.

    Args:
        features_nchw: (B, C, H, W), or a list of up to eight such maps, each half as fine as the last.
            A map that is channels-last in memory is read in place, and any other is copied first.
        boxes_xyxy: (B, K, 4), in the picture's pixels. A sample outside the map counts as zero.
        counts: (B,), as `nms` returns them. Boxes past a frame's count give zeros, and so does a box
            that is not finite. Without counts, every box is pooled.
        output_size: S, the side of the result.
        spatial_scale: Cells of the map for each pixel of the picture, such as 1 / 16. A pyramid has a
            list. A box of side 224 then reads the map at 1 / 16, and one twice as large reads the next.
        aligned: True shifts boxes by half a cell, as Detectron2 does. torchvision's R-CNNs have False.
            Use what the model was trained with.
        sampling_ratio: Samples along each side of a bin. 0 or -1 takes about one a cell, up to 256.

    Returns:
        (B, K, C, S, S), channels-last in memory. It is FP16 if the features are, and otherwise FP32.
        Sums are always FP32. No gradient flows through it.
    """
    levels = list(features_nchw) if isinstance(features_nchw, list | tuple) else [features_nchw]
    scales = _scales(spatial_scale, len(levels))
    size = whole("output_size", output_size, 1, _LARGEST_OUTPUT)
    ratio = whole("sampling_ratio", sampling_ratio, -1, MOST_SAMPLES)

    def run(boxes_xyxy: Array, counts: Array | None, *levels: Array) -> tuple[Array, ...]:
        (frames, room), xp = _check_boxes(boxes_xyxy), np if on_host(boxes_xyxy) else cupy()
        _check_levels(levels, frames)
        if counts is not None and counts.shape != (frames,):
            raise InvalidInputError(f"counts must be {(frames,)} like the boxes, got {counts.shape}")
        dtype = _floating(levels[0][:0]).dtype
        if frames * room:
            pooled = pool(
                [xp.ascontiguousarray(level.transpose(0, 2, 3, 1), dtype) for level in levels],
                boxes_xyxy.astype(np.float32, order="C"),
                xp.full(frames, room, np.int32) if counts is None else counts.astype(np.int32, order="C"),
                scales=scales,
                size=size,
                sampling_ratio=ratio,
                aligned=bool(aligned),
            )
        else:
            pooled = xp.empty((frames, room, size, size, levels[0].shape[1]), dtype)
        return (pooled.transpose(0, 1, 4, 2, 3),)

    return call(run, boxes_xyxy, counts, *levels)[0]


def _floating(array: Array) -> Array:
    return array if array.dtype in (np.float16, np.float32) else array.astype(np.float32)


def _check_boxes(boxes_xyxy: Array) -> tuple[int, int]:
    shape = boxes_xyxy.shape
    if len(shape) != 3 or shape[2] != 4:
        hint = "; for one frame, add a batch axis with [None]" * (len(shape) == 2)
        raise InvalidInputError(f"boxes_xyxy must be (B, N, 4), got {shape}{hint}")
    if shape[0] > _MOST_FRAMES or shape[1] > _MOST_ROWS:
        raise InvalidInputError(f"the limit is {_MOST_FRAMES:,} frames of {_MOST_ROWS:,} boxes, got {shape}")
    return shape[0], shape[1]


def _check_levels(levels: Sequence[Array], frames: int) -> None:
    for level in levels:
        if level.ndim != 4 or level.shape[:2] != (frames, levels[0].shape[1]) or 0 in level.shape[1:]:
            raise InvalidInputError(
                f"features_nchw must be ({frames}, C, H, W), with the same C in every map, got {level.shape}"
            )


def _scales(spatial_scale: float | Sequence[float], levels: int) -> list[float]:
    scales: list[float] = np.asarray(spatial_scale, float).ravel().tolist()
    if not len(scales) == levels <= MOST_LEVELS or not scales or not all(0 < s < math.inf for s in scales):
        raise InvalidInputError(
            f"spatial_scale must be a number above 0 for each of 1 to {MOST_LEVELS} maps, "
            f"got {spatial_scale!r} for {levels}"
        )
    if any(round(math.log2(fine / coarse)) != 1 for fine, coarse in itertools.pairwise(scales)):
        raise InvalidInputError(f"each map must be half as fine as the one before it, got {spatial_scale!r}")
    return scales
