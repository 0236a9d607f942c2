"""Running a graph on onnxruntime, to see what it does rather than trust what it declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.graph import SHAPE_READERS, downstream, output_names, producers, pruned
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_server.spec.input import Input

Frames = NDArray[np.float32]
Shapes = Mapping[str, tuple[int, ...]]


class RunError(InvalidInputError):
    """onnxruntime could not load the graph, or could not run it on these frames."""


class Trace(NamedTuple):
    shapes: Shapes
    values: Mapping[str, Any]


def noise_frames(count: int, canvas: Input) -> Frames:
    """Pre-processed frames of random blocks, the same on every call. No two are alike."""
    random = np.random.default_rng(0)
    y, x = np.arange(canvas.height)[:, None], np.arange(canvas.width)
    pixels = np.zeros((count, 3, canvas.height, canvas.width), np.float32)
    for block, weight in ((61, 150), (13, 80), (2, 25)):
        blocks = random.random((count, 3, canvas.height // block + 1, canvas.width // block + 1), np.float32)
        pixels += weight * blocks[..., y // block, x // block]
    mean, std = np.array([canvas.mean, canvas.std], np.float32)[..., None, None]
    frames: Frames = (pixels - mean) / std
    return frames


def pixel_tensors(model: onnx.ModelProto) -> list[str]:
    """The results of nodes that depend on the values of the pixels, in order. Sequences are no tensors."""
    from_pixels = downstream(model, [PIXELS], stop_at=SHAPE_READERS)
    return [
        name
        for name, node in producers(model).items()
        if name in from_pixels and "Sequence" not in node.op_type
    ]


def has_top_k(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "TopK" for node in model.graph.node)


def run(model: onnx.ModelProto, frames: Frames, *, batch: int | None = None) -> dict[str, Any]:
    """The outputs for all frames. With `batch`, they go in that many at a time."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if has_top_k(model):  # threads split sums by the batch size, and that rounding would reorder near ties
        options.intra_op_num_threads = 1
    parts = np.split(frames, len(frames) // (batch or len(frames)))
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results = [session.run(None, {value.name: part for value in model.graph.input}) for part in parts]
    except Exception as error:  # onnxruntime's errors share no narrower class
        raise RunError(
            f"onnxruntime cannot run it on {list(parts[0].shape)}. If that size is wrong, give --size "
            f"(most networks need a multiple of 32). The error was: {' '.join(str(error).split()):.400}"
        ) from error
    outputs = results[0] if len(parts) == 1 else map(np.concatenate, zip(*results, strict=True))
    return dict(zip(output_names(model), outputs, strict=True))


def trace(
    model: onnx.ModelProto, frames: Frames, *, shapes: Sequence[str], values: Sequence[str] = ()
) -> Trace:
    """The shapes of some tensors and the values of others, from one run of what they need."""
    if not shapes and not values:
        return Trace({}, {})
    probe = pruned(model, list(dict.fromkeys([*shapes, *values])))
    readers = {name: f"boxcar/shape_of/{name}" for name in shapes}
    probe.graph.node.extend(helper.make_node("Shape", [name], [reader]) for name, reader in readers.items())
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in {*readers.values(), *values})
    found = run(probe, frames)
    measured = {name: tuple(found[reader].tolist()) for name, reader in readers.items()}
    return Trace(measured, {name: found[name] for name in values})
