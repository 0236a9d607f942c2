"""A slot on NumPy and onnxruntime."""

from collections.abc import Sequence

import numpy as np

from boxcar_server.runtime.slot import Program, Work
from boxcar_server.stages.results import results_of
from boxcar_server.stages.stage import FRAMES, TABLE, LoadNetwork, Tensors, run_stages


class CpuSlot:
    """The thread that collects a batch computes it."""

    fewest_frames = 1

    def __init__(self, program: Program, load: LoadNetwork) -> None:
        self.stages, self._program = program.stages(load), program
        self._inputs: Tensors = {}

    def submit(self, batch: Sequence[Work]) -> None:
        inputs = {
            tensor.name: np.concatenate([work.tensors[tensor.name] for work in batch])
            for tensor in self._program.inputs
        }
        if tables := [work.table for work in batch if work.table is not None]:
            inputs[TABLE] = np.concatenate(tables)
        self._inputs = {**inputs, FRAMES: [frame for work in batch for frame in work.frames]}

    def release_inputs(self) -> None:
        self._inputs = {**self._inputs, FRAMES: [frame.copy() for frame in self._inputs[FRAMES]]}

    def collect(self, *, spin: bool = False) -> Tensors:
        inputs, self._inputs = self._inputs, {}
        tensors = run_stages(self.stages, inputs)
        return {tensor.name: tensors[tensor.name] for tensor in self._program.outputs} or results_of(tensors)

    def close(self) -> None:
        self.stages = []
