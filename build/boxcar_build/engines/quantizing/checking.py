"""An 8-bit engine can build, run and still be wrong, on a GPU that its runtime does not fully support."""

from pathlib import Path

import numpy as np

from boxcar import BoxcarError
from boxcar_build.importers.onnx.running import noise_frames
from boxcar_server.arrays import cupy
from boxcar_server.runtime.networks import load_network
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages.stage import Tensors

MOST_ERROR = 0.25
"""Of an output's size. Rounding that falls the other way stays far below it."""


def check_engine(spec: Spec, folder: Path) -> None:
    """Run the backbone's plan and its graph on one frame, and refuse the plan if they part."""
    ((name, _),), pixels = spec.networks[BACKBONE].inputs.items(), noise_frames(1, spec.input)
    expected = load_network(spec.model_copy(update={"device": "cpu"}), folder, BACKBONE)({name: pixels})
    engine = load_network(spec, folder, BACKBONE)
    outputs = engine({name: cupy().asarray(pixels.astype(spec.tensor_dtype), order="C")})
    check_outputs(spec, {name: array.get() for name, array in outputs.items()}, expected)


def check_outputs(spec: Spec, outputs: Tensors, expected: Tensors) -> None:
    """Values are compared in sorted order, because a graph's own top-k may order near ties either way."""
    for name, wanted in expected.items():
        gap = np.linalg.norm(np.sort(outputs[name], axis=None) - np.sort(wanted, axis=None))
        if not gap <= MOST_ERROR * np.linalg.norm(wanted):
            how = "is not finite" if not np.isfinite(gap) else f"is off by {gap / np.linalg.norm(wanted):.0%}"
            raise BoxcarError(
                f"this TensorRT cannot run {spec.precision} on this GPU: the engine builds, but its output "
                f"{name} {how}. Build the float model, or use TensorRT 10 or 11"
            )
