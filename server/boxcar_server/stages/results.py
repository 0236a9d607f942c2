"""The last stage's tensors, and the answer that one request gets from them."""

import numpy as np

from boxcar.contract import wire
from boxcar_server.arrays import Array
from boxcar_server.ops.table import Flag
from boxcar_server.stages.stage import FLOAT_CLASSES, FOUND, MASKS, PASSED, Tensors

_PER_FRAME = (wire.COUNT, PASSED)


def results_of(tensors: Tensors) -> dict[str, Array]:
    """What has to reach the host."""
    found = tensors[FOUND]
    results = {
        wire.COUNT: found.counts,
        PASSED: tensors[PASSED],
        wire.BOXES: found.boxes_xyxy,
        wire.SCORES: found.scores,
        wire.CLASSES: found.classes,
    }
    if MASKS in tensors:
        results[wire.MASKS] = tensors[MASKS]
    if found.keypoints.size:
        results[wire.KEYPOINTS] = found.keypoints
    return results


def answer(results: Tensors, start: int, stop: int, flags: int = 0) -> dict[str, Array]:
    """The wire's outputs for a run of frames, as views of the host's `results`, padded in place."""
    counts = results[wire.COUNT][start:stop]
    used = counts.tolist()
    rows = results[wire.SCORES].shape[1] if flags & Flag.FIXED_SIZE.value else max(1, *used)
    outputs = {name: array[start:stop, :rows] for name, array in results.items() if name not in _PER_FRAME}
    for frame, count in enumerate(used):
        if count < rows:
            for array in outputs.values():
                array[frame, count:] = 0
            outputs[wire.CLASSES][frame, count:] = 0 if flags & Flag.ZERO_PADDED.value else -1
    if flags & Flag.PREPROCESSED.value:
        outputs[FLOAT_CLASSES] = outputs[wire.CLASSES].astype(np.float32)
    outputs[wire.COUNT] = counts[:, None]
    return outputs
