"""The last stage's tensors, and the answer that one request gets from them."""

import numpy as np

from boxcar.contract import wire
from boxcar.contract.outputs import OUTPUTS
from boxcar_server.arrays import Array
from boxcar_server.ops.table import Flag
from boxcar_server.stages.stage import FLOAT_CLASSES, FOUND, MASKS, PASSED, Tensors

_PER_FRAME = (wire.COUNT, PASSED)


def results_of(tensors: Tensors) -> dict[str, Array]:
    """Return what has to reach the host. An output is the field of `Found` that is named as its column."""
    found = tensors[FOUND]
    columns = {**found._asdict(), "class_ids": found.classes, "box_masks": tensors.get(MASKS)}
    arrays = {output.name: columns[output.column] for output in OUTPUTS}
    present = {name: array for name, array in arrays.items() if array is not None and array.size}
    return {wire.COUNT: found.counts, PASSED: tensors[PASSED], **present}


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
