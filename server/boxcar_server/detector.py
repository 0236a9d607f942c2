"""A whole detector in this process, without Triton, for measuring and verifying it."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.ops.table import cut, table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.runtime.gpu_slot import GpuSlot
from boxcar_server.runtime.slot import Program, Work
from boxcar_server.runtime.slots import open_slots
from boxcar_server.runtime.timing import time_stages
from boxcar_server.spec import Spec
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import answer
from boxcar_server.stages.stage import FRAMES, TABLE, Tensors, run_stages

Parameters = Mapping[str, Any] | None


class Detector:
    """Frames are up to an engine's batch of (H, W, 3) RGB arrays; with a GPU, CuPy arrays too.

    `folder` holds the spec's networks. `rules` are request parameters, by their names on the wire.
    """

    def __init__(self, spec: Spec, folder: Path) -> None:
        self.info, self._most = model_info(spec), spec.limits.pooled_batch
        (self.slot,) = open_slots(spec, Path(folder), Program(functools.partial(stages_for, spec)), 1)
        self._default_rules = rules_for({}, self.info)

    def detect(self, frames: Sequence[Array], rules: Parameters = None) -> dict[str, Array]:
        """The wire's outputs. On a GPU the arrays are valid until the next call."""
        self.slot.submit([self._work(frames, rules)])
        return answer(self.slot.collect(spin=True), 0, len(frames))

    def trace(self, frames: Sequence[Array], rules: Parameters = None) -> Tensors:
        """Every tensor that the stages make, left on the device."""
        with self._loaded(frames, rules) as inputs:
            return run_stages(self.slot.stages, inputs)

    def stage_times(self, frames: Sequence[Array], rules: Parameters = None) -> dict[str, float]:
        """Seconds by stage."""
        with self._loaded(frames, rules) as inputs:
            return time_stages(self.slot.stages, inputs, gpu=isinstance(self.slot, GpuSlot))

    def close(self) -> None:
        self.slot.close()

    @contextlib.contextmanager
    def _loaded(self, frames: Sequence[Array], rules: Parameters) -> Iterator[Tensors]:
        if not isinstance(self.slot, GpuSlot):
            work = self._work(frames, rules)
            yield {TABLE: work.table, FRAMES: work.frames}
            return
        self.detect(frames, rules)  # This leaves the frames and their table on the GPU.
        with self.slot.stream as stream:
            yield {TABLE: self.slot.table[: len(frames)]}
            stream.synchronize()

    def _work(self, frames: Sequence[Array], rules: Parameters) -> Work:
        if not 0 < len(frames) <= self._most:
            raise ValueError(f"expected 1 to {self._most} frames, got {len(frames)}")
        if any(frame.dtype != np.uint8 or frame.shape[2:] != (3,) for frame in frames):
            raise ValueError("frames must be uint8 arrays of shape (H, W, 3)")
        row = rules_for(rules, self.info) if rules else self._default_rules
        table = table_for([frame.shape[:2] for frame in frames], row, self.info.canvas)
        return Work(len(frames), table, [*map(cut, frames, table)])
