"""Box-relative masks: (B, K, M, M) bytes of probability × 255. Slots past a count are undefined."""

import numpy as np

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.collect import Found
from boxcar_server.ops.roi_align import pool_box

MOST_PROTOTYPES = 256
_THREADS, _TILE, _SLOTS_AT_ONCE = 512, 32, 32


def prototype_masks(
    prototypes: Array, coefficients: Array, found: Found, *, canvas_hw: tuple[int, int], size: int
) -> Array:
    """Mix (B, P, h, w) prototypes by each detection's row of (B, A, P), and pool that over its box.

    The pooling is an aligned RoIAlign with one sample a cell.
    """
    (frames, room), (_, count, height, width) = found.rows.shape, prototypes.shape
    scale_xy = (width / canvas_hw[1], height / canvas_hw[0])
    if count > MOST_PROTOTYPES:
        raise ValueError(f"the head has {count} mask prototypes, and at most {MOST_PROTOTYPES} are served")
    if on_host(prototypes):
        return _prototype_twin(prototypes, coefficients, found, scale_xy, size)
    masks = cupy().empty((frames, room, size, size), np.uint8)
    cuda.launch(
        "masks.prototype_masks",
        (cuda.blocks(size, _TILE) ** 2, min(room, _SLOTS_AT_ONCE), frames),
        _THREADS,
        *(cuda.view(prototypes), cuda.view(coefficients), found.canvas_xyxy, found.rows, found.counts),
        *(room, count, height, width, *scale_xy, size, masks),
    )
    return masks


def class_masks(logits: Array, found: Found) -> Array:
    """From a mask head's (B, K, classes, M, M) logits, each detection's own class."""
    frames, room, classes, size, _ = logits.shape
    if on_host(logits):
        return _to_bytes(np.take_along_axis(logits, found.classes[..., None, None, None], axis=2)[:, :, 0])
    masks = cupy().empty((frames, room, size, size), np.uint8)
    cells = cuda.view(logits.reshape(frames, room, classes, size * size))
    cuda.launch(
        "masks.class_masks", (room, frames), _THREADS, cells, found.classes, found.counts, size**2, masks
    )
    return masks


def _prototype_twin(
    prototypes: Array, coefficients: Array, found: Found, scale_xy: tuple[float, float], size: int
) -> Array:
    masks = np.zeros((*found.rows.shape, size, size), np.uint8)
    for image, count in enumerate(found.counts):
        weights = coefficients[image, found.rows[image, :count]].astype(np.float32)
        planes = np.tensordot(weights, prototypes[image].astype(np.float32), 1)
        boxes = found.canvas_xyxy[image, :count] * np.array(scale_xy * 2, np.float32)
        for slot, (plane, box) in enumerate(zip(planes, boxes, strict=True)):
            logits = pool_box(plane[..., None], box, size, sampling_ratio=1, aligned=True)
            masks[image, slot] = _to_bytes(logits[..., 0])
    return masks


def _to_bytes(logits: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.rint(255 / (1 + np.exp(-logits.astype(np.float32)))).astype(np.uint8)
