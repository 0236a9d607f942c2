"""RoIAlign over one feature map or a pyramid of them."""

import math
from collections.abc import Sequence

import numpy as np

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda

MOST_LEVELS = 8
MOST_SAMPLES = 256
"""Along a side of a bin. Without a limit, one absurd box would keep the GPU busy for hours."""
_THREADS, _FARTHEST = 224, 1e18
_JUST_UNDER_ONE = 0.9999993
"""2 ** -1e-6: torchvision adds 1e-6 to the logarithm that picks a level."""


def roi_align(
    features_nhwc: Sequence[Array],
    boxes_xyxy: Array,
    counts: Array,
    *,
    scales: Sequence[float],
    size: int,
    sampling_ratio: int,
    aligned: bool,
    canonical_size: float = 224,
    canonical_level: int = 4,
) -> Array:
    """Pool (B, K, 4) boxes to (B, K, size, size, C), with zeros past each frame's count and for wild boxes.

    The arithmetic is torchvision's: `aligned` shifts by half a cell, and a `sampling_ratio` of 0 or
    less takes about one sample a cell. Maps go from fine to coarse. A box of `canonical_size` reads
    the map of scale 2 ** -canonical_level, and one twice as large reads the next.
    """
    (frames, room, _), first = boxes_xyxy.shape, features_nhwc[0]
    shape = (frames, room, size, size, first.shape[3])
    level_offset = canonical_level + round(math.log2(scales[0]))
    if on_host(boxes_xyxy):
        pooled = np.zeros(shape, first.dtype)
        steps = np.ldexp(np.float32(_JUST_UNDER_ONE), np.arange(1, len(scales)) - level_offset)
        for image, count in enumerate(counts):
            for slot, box in enumerate(boxes_xyxy[image, : max(count, 0)]):
                if not (abs(box) < _FARTHEST).all():
                    continue
                side = np.sqrt((box[2:] - box[:2]).prod().clip(min=0))
                level = (side / np.float32(canonical_size) >= steps).sum()
                scaled = box * np.float32(scales[level])
                pooled[image, slot] = pool_box(
                    features_nhwc[level][image], scaled, size, sampling_ratio, aligned
                )
        return pooled
    if len(scales) > MOST_LEVELS or not all(level.flags.c_contiguous for level in features_nhwc):
        raise ValueError(f"RoIAlign takes up to {MOST_LEVELS} contiguous feature maps")
    pooled, spare = cupy().empty(shape, first.dtype), MOST_LEVELS - len(scales)
    cuda.launch(
        f"roi_align.roi_align_{first.dtype}",
        (room, frames),
        _THREADS,
        cuda.struct(
            "i8", [(level.data.ptr, *level.shape[1:3]) for level in features_nhwc] + [(0, 0, 0)] * spare
        ),
        *(cuda.struct("f4", [*scales, *[0] * spare]), boxes_xyxy, counts),
        cuda.struct("i4", [len(scales), first.shape[3], size, sampling_ratio, aligned, level_offset]),
        *(float(canonical_size), pooled),
    )
    return pooled


def pool_box(features_hwc: Array, box_xyxy: Array, size: int, sampling_ratio: int, aligned: bool) -> Array:
    """The twin, for one box in the map's own cells. Pooling is separable, so it is two products."""
    x1, y1, x2, y2 = box_xyxy - np.float32(0.5 if aligned else 0)
    smallest = np.float32(0 if aligned else 1)
    rows, down = _weights(y1, max(y2 - y1, smallest), features_hwc.shape[0], size, sampling_ratio)
    columns, across = _weights(x1, max(x2 - x1, smallest), features_hwc.shape[1], size, sampling_ratio)
    return across @ np.tensordot(down, features_hwc[np.ix_(rows, columns)].astype(np.float32), 1)


def _weights(start: Array, length: Array, cells: int, bins: int, sampling_ratio: int) -> tuple[Array, Array]:
    """The cells of an axis that are read, and each one's weight in each bin."""
    step = length / np.float32(bins)
    samples = sampling_ratio if sampling_ratio > 0 else min(math.ceil(step), MOST_SAMPLES)
    within = (np.arange(samples, dtype=np.float32) + 0.5) * (step / np.float32(max(samples, 1)))
    positions = (start + np.arange(bins, dtype=np.float32)[:, None] * step + within)[..., None]
    nearest = positions.clip(0, cells - 1)
    read = np.unique([np.floor(nearest), np.ceil(nearest)])
    weights = (1 - abs(nearest - read)).clip(min=0) * ((positions >= -1) & (positions <= cells))
    return read.astype(int), weights.sum(axis=1) / max(samples, 1)
