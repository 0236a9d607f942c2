"""Making a graph take any number of frames, and proving that it does."""

import contextlib
import functools

import numpy as np
import onnx
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.batch_axis import free_batch_axis
from boxcar_build.importers.onnx.dequantizing import in_float
from boxcar_build.importers.onnx.folding import fold
from boxcar_build.importers.onnx.running import Frames, RunError, has_top_k, noise_frames, run
from boxcar_server.spec.input import Input

PROOF_BATCH = 3


def make_batched(
    model: onnx.ModelProto, exported_batch: int | None, canvas: Input, notes: list[Note]
) -> tuple[onnx.ModelProto, bool]:
    """The folded graph, and whether it batches. A file's claim of a dynamic batch is checked too."""
    native = exported_batch or 1
    frames = noise_frames(PROOF_BATCH if native == 1 else 2 * native, canvas)
    expected = run(_as_batched(model), frames, batch=native)
    if exported_batch is None:
        try:
            folded = fold(model, [frames[:1], frames[:2]])
            if _agrees(folded, frames, expected):
                return folded, True
        except RunError:
            pass
    folded = fold(model, [frames[:native]])
    rewritten = free_batch_axis(folded, frames[:native])
    if _agrees(rewritten, frames, expected):
        proof = f"{len(frames)} different frames gave the file's own results on onnxruntime"
        notes.append(Note("changed", f"the batch from {native} to any size: {proof}"))
        return rewritten, True
    if native > 1:
        raise InvalidInputError(
            f"It only takes {native} frames at once. Export it at batch 1, or with a dynamic batch."
        )
    notes.append(
        Note(
            "warning",
            "the graph could not be rewritten to batch, so it runs a frame at a time. "
            "Export it with a dynamic batch for more speed",
        )
    )
    return folded, False


def _as_batched(model: onnx.ModelProto) -> onnx.ModelProto:
    """A quantised graph is judged in float, where a frame's answer does not depend on its batch.

    Rounding to 8 bits magnifies the tiny differences between sums that threads split by the batch size.
    Dynamic quantisation also takes its range from the whole batch, but only a GPU runs batches, in float.
    """
    if any(node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for node in model.graph.node):
        with contextlib.suppress(InvalidInputError):
            return in_float(model)
    return model


def _agrees(model: onnx.ModelProto, frames: Frames, expected: dict[str, Frames]) -> bool:
    try:
        outputs = run(_as_batched(model), frames)
    except RunError:
        return False
    # Rounding differs with the batch size, and lets a top-k order near ties differently.
    share = 0.95 if has_top_k(model) else 1
    return all(
        outputs[name].shape == values.shape and _close(outputs[name], values).mean() >= share
        for name, values in expected.items()
    )


def _close(values: Frames, expected: Frames) -> NDArray[np.bool_]:
    """Within a thousandth of the largest value in each one's row or column, whichever is less.

    So the pixels of boxes do not hide an error in the scores beside them.
    """
    peaks = (np.abs(expected).max(axis=axis, keepdims=True) for axis in range(1, expected.ndim))
    close: NDArray[np.bool_] = np.abs(values - expected) <= 1e-3 * functools.reduce(np.minimum, peaks) + 1e-5
    return close
