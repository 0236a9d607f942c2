"""A slot on a GPU: its own stream, frame table, working memory and results."""

import bisect
from collections.abc import Sequence
from typing import Any

from boxcar.contract import wire
from boxcar_server.arrays import Array, cupy
from boxcar_server.ops.download import download
from boxcar_server.ops.table import row_words
from boxcar_server.runtime.engine import batch_buckets
from boxcar_server.runtime.graphs import capture
from boxcar_server.runtime.memory import copy_into, pinned
from boxcar_server.runtime.slot import Program, Work
from boxcar_server.runtime.uploads import Uploads
from boxcar_server.spec import Spec
from boxcar_server.stages.results import results_of
from boxcar_server.stages.stage import TABLE, LoadNetwork, Tensors, run_stages


class GpuSlot:
    """Captures the stages as one CUDA graph for each batch bucket, and from then on only replays them."""

    def __init__(self, spec: Spec, program: Program, load: LoadNetwork, *, only_full: bool = False) -> None:
        """With `only_full` it has the largest bucket alone. Each other one costs an engine context."""
        cp, most = cupy(), spec.limits.pooled_batch
        self.stream, self._program = cp.cuda.Stream(non_blocking=True), program
        self._frames_written = cp.cuda.Event(disable_timing=True)
        self._inputs_read = cp.cuda.Event(disable_timing=True)
        self._finished = cp.cuda.Event(block=True, disable_timing=True)
        *smaller, _ = buckets = batch_buckets(most)
        self._buckets = [most] if only_full else buckets
        self.fewest_frames = max(smaller, default=0) + 1 if only_full else 1
        self._host_table = pinned((most, row_words(len(spec.labels))), "int32")
        self._results: dict[str, Array] = {}
        self._outputs: Tensors = {}
        self._uploads = None if program.inputs else Uploads()
        # The graphs point into this pool's free blocks, so nothing else may ever allocate from it.
        self._pool = cp.cuda.MemoryPool()
        with self.stream, cp.cuda.using_allocator(self._pool.malloc):
            self.stages = program.stages(load)
            self.table = cp.zeros(self._host_table.shape, "int32")
            self._inputs = {each.name: cp.zeros((most, *each.shape), each.dtype) for each in program.inputs}
            self._graphs = {size: self._capture(size) for size in reversed(self._buckets)}

    @property
    def nbytes(self) -> int:
        """Of GPU memory, without the weights that slots share."""
        return int(self._pool.total_bytes())

    def submit(self, batch: Sequence[Work]) -> None:
        count = 0
        for writer in {id(work.stream): work.stream for work in batch if work.stream}.values():
            self.stream.wait_event(writer.record(self._frames_written))
        with self.stream:
            for work in batch:
                if work.table is not None:
                    self._host_table[count : count + work.size] = work.table
                for name, array in self._inputs.items():
                    copy_into(array, count, work.tensors[name])  # A graph's addresses are fixed.
                count += work.size
            self._host_table[count:] = 0
            if self._uploads:
                self._uploads.place([frame for work in batch for frame in work.frames], self._host_table)
            self._inputs_read.record(self.stream)
            graph, self._outputs = self._graphs[self._buckets[bisect.bisect_left(self._buckets, count)]]
            graph.launch(self.stream)
            self._finished.record(self.stream)

    def release_inputs(self) -> None:
        read_in_place = self._uploads and self._uploads.left_in_place
        (self.stream if read_in_place else self._inputs_read).synchronize()

    def collect(self, *, spin: bool = False) -> Tensors:
        (self.stream if spin else self._finished).synchronize()
        return self._outputs

    def close(self) -> None:
        self.stream.synchronize()
        self.stages, self._graphs, self._inputs, self._outputs = [], {}, {}, {}
        self.table = self._uploads = None
        self._pool.free_all_blocks()

    def _capture(self, size: int) -> tuple[Any, Tensors]:
        return capture(lambda: self._enqueue(size))

    def _enqueue(self, size: int) -> Tensors:
        copy_into(self.table, 0, self._host_table[:size])
        inputs = {name: array[:size] for name, array in {**self._inputs, TABLE: self.table}.items()}
        tensors = run_stages(self.stages, inputs)
        if self._program.outputs:
            return {tensor.name: tensors[tensor.name] for tensor in self._program.outputs}
        results = results_of(tensors)
        if not self._results:  # The largest bucket comes first.
            self._results = {name: pinned(array.shape, array.dtype) for name, array in results.items()}
        download(list(results.values()), list(self._results.values()), results[wire.COUNT])
        return self._results
