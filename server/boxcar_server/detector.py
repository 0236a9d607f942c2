"""A whole detector in this process, without Triton, for measuring and verifying it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.layout import fused_step
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.runtime.runners import GpuRunner, runner_for
from boxcar_server.runtime.timing import time_stages
from boxcar_server.spec import Spec
from boxcar_server.stages.results import answer
from boxcar_server.stages.stage import FRAMES, TABLE, Tensors, run_stages

Parameters = Mapping[str, Any] | None


class Detector:
    """Frames are up to `max_batch` (H, W, 3) RGB arrays; with a GPU, CuPy arrays too.

    `folder` holds the spec's networks. `rules` are request parameters, by their names on the wire.
    """

    def __init__(self, spec: Spec, folder: Path) -> None:
        self.info = model_info(spec)
        self.runner = runner_for(spec, Path(folder), fused_step(spec))
        self._default_rules = rules_for({}, self.info)

    def detect(self, frames: Sequence[Array], rules: Parameters = None) -> dict[str, Array]:
        """The wire's outputs. On a GPU the arrays are valid until the next call."""
        return answer(self.runner.run({TABLE: [self._table(frames, rules)]}, frames), 0, len(frames))

    def trace(self, frames: Sequence[Array], rules: Parameters = None) -> Tensors:
        """Every tensor that the stages make, left on the device."""
        with self._loaded(frames, rules) as inputs:
            return run_stages(self.runner.stages, inputs)

    def stage_times(self, frames: Sequence[Array], rules: Parameters = None) -> dict[str, float]:
        """Seconds by stage."""
        with self._loaded(frames, rules) as inputs:
            return time_stages(self.runner.stages, inputs, gpu=isinstance(self.runner, GpuRunner))

    @contextlib.contextmanager
    def _loaded(self, frames: Sequence[Array], rules: Parameters) -> Iterator[Tensors]:
        if not isinstance(self.runner, GpuRunner):
            yield {TABLE: self._table(frames, rules), FRAMES: frames}
            return
        self.detect(frames, rules)  # leaves the frames and their table on the GPU
        with self.runner.stream as stream:
            yield {TABLE: self.runner.inputs[TABLE][: len(frames)]}
            stream.synchronize()

    def _table(self, frames: Sequence[Array], rules: Parameters) -> Array:
        if not 0 < len(frames) <= self.info.max_batch:
            raise ValueError(f"expected 1 to {self.info.max_batch} frames, got {len(frames)}")
        if any(frame.dtype != np.uint8 or frame.shape[2:] != (3,) for frame in frames):
            raise ValueError("frames must be uint8 arrays of shape (H, W, 3)")
        row = rules_for(rules, self.info) if rules else self._default_rules
        return table_for([frame.shape[:2] for frame in frames], row, self.info.canvas)
