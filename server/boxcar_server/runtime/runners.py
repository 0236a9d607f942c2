"""Runners take a batch through one step's stages. On a GPU they wait once, at its end."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from boxcar.contract import wire
from boxcar_server.arrays import Array, cupy
from boxcar_server.layout import Step
from boxcar_server.ops.download import download
from boxcar_server.ops.table import row_words
from boxcar_server.runtime.engine import batch_buckets
from boxcar_server.runtime.memory import copy_into, pinned
from boxcar_server.runtime.networks import load_network
from boxcar_server.runtime.uploads import Uploads
from boxcar_server.spec import Spec
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import results_of
from boxcar_server.stages.stage import FRAMES, TABLE, Tensors, run_stages

Feeds = Mapping[str, Sequence[Array]]
"""For each input, one array a request, to be joined along the batch axis. The table is on the host."""


class CpuRunner:
    def __init__(self, spec: Spec, folder: Path, step: Step) -> None:
        self.stages, self._step = stages_for(spec, partial(load_network, spec, folder), step.role), step

    def run(self, feeds: Feeds, frames: Sequence[Array] = ()) -> Tensors:
        inputs = {name: np.concatenate(parts) for name, parts in feeds.items()}
        return _outputs(self._step, run_stages(self.stages, {**inputs, FRAMES: frames}))


class GpuRunner:
    """Captures the stages as one CUDA graph for each batch bucket, and from then on only replays them.

    What `run` returns is valid until the next run: pinned host arrays from a step that answers, else
    GPU arrays.
    """

    def __init__(self, spec: Spec, folder: Path, step: Step) -> None:
        cp, most = cupy(), spec.limits.max_batch
        self.stream, self._step = cp.cuda.Stream(non_blocking=True), step
        self._buckets = batch_buckets(most)
        self._table = pinned((most, row_words(len(spec.labels))), "int32")
        self._results: dict[str, Array] = {}
        # The graphs point into this pool's free blocks, so nothing else may ever allocate from it.
        self._pool = cp.cuda.MemoryPool()
        with self.stream:
            self.stages = stages_for(spec, partial(load_network, spec, folder), step.role)
            self.inputs = {
                tensor.name: cp.zeros((most, *tensor.shape), tensor.dtype) for tensor in step.feeds
            }
            self._uploads = Uploads() if step.takes_frames else None
            self._graphs = {size: self._capture(size) for size in reversed(self._buckets)}

    def run(self, feeds: Feeds, frames: Sequence[Array] = ()) -> Tensors:
        with self.stream:
            for name, parts in feeds.items():
                count = self._load(name, parts)
            if self._uploads:
                self._uploads.place(frames, self._table)
            graph, outputs = self._graphs[self._buckets[bisect.bisect_left(self._buckets, count)]]
            graph.launch(self.stream)
            self.stream.synchronize()  # Triton frees the inputs and reads the outputs once we return
        return outputs

    def _load(self, name: str, parts: Sequence[Array]) -> int:
        count = 0
        for part in parts:
            if name == TABLE:
                self._table[count : count + len(part)] = part
            else:
                copy_into(self.inputs[name], count, part)  # a graph's addresses are fixed
            count += len(part)
        if name == TABLE:
            self._table[count:] = 0
        return count

    def _capture(self, size: int) -> tuple[Any, Tensors]:
        with cupy().cuda.using_allocator(self._pool.malloc):
            return capture(lambda: self._enqueue(size))

    def _enqueue(self, size: int) -> Tensors:
        if TABLE in self.inputs:
            copy_into(self.inputs[TABLE], 0, self._table[:size])
        inputs = {name: array[:size] for name, array in self.inputs.items()}
        outputs = _outputs(self._step, run_stages(self.stages, inputs))
        if not self._step.answers:
            return outputs
        if not self._results:  # the largest bucket comes first
            self._results = {name: pinned(array.shape, array.dtype) for name, array in outputs.items()}
        download(list(outputs.values()), list(self._results.values()), outputs[wire.COUNT])
        return self._results


def capture(enqueue: Callable[[], Tensors]) -> tuple[Any, Tensors]:
    """The CUDA graph of a function's work on the current stream, and the buffers that it will fill."""
    stream = cupy().cuda.get_current_stream()
    enqueue()  # kernels are compiled and engines set up in a first run, which cannot be captured
    stream.synchronize()
    stream.begin_capture()
    try:
        outputs = enqueue()
    finally:
        graph = stream.end_capture()
    graph.upload(stream)
    return graph, outputs


def runner_for(spec: Spec, folder: Path, step: Step) -> CpuRunner | GpuRunner:
    return (GpuRunner if spec.device == "gpu" else CpuRunner)(spec, folder, step)


def _outputs(step: Step, tensors: Tensors) -> dict[str, Array]:
    if step.answers:
        return results_of(tensors)
    return {tensor.name: tensors[tensor.name] for tensor in step.outputs if tensor.name != TABLE}
