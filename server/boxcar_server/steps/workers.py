"""A thread for each slot, so that reading, uploading, computing and answering overlap."""

import contextlib
import queue
import threading
import time
from collections.abc import Sequence

from boxcar_server.arrays import cupy
from boxcar_server.runtime.gpu_slot import GpuSlot
from boxcar_server.runtime.slot import Slot
from boxcar_server.steps.jobs import Job
from boxcar_server.steps.kinds import Step
from boxcar_server.steps.metrics import Metrics


class Workers:
    """A step takes its next batch only when a slot is free, so it holds no more than its slots do."""

    def __init__(self, step: Step, slots: Sequence[Slot], metrics: Metrics) -> None:
        """The first slot takes batches of any size. Call the methods from one thread."""
        self._freed: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._all = [_Worker(step, slot, metrics, self._freed) for slot in slots]
        self._idle = set(self._all)
        self.fewest_frames = max(slot.fewest_frames for slot in slots)
        """A smaller batch can go only to the first slot."""

    @property
    def are_idle(self) -> bool:
        while not self._freed.empty():
            self._idle.add(self._freed.get())
        return len(self._idle) == len(self._all)

    def prepare_for_files(self) -> None:
        """Spare the first file the start of the decoder. Other slots start theirs when they meet one."""
        self._all[0].decode([])

    def finish_now(self, jobs: list[Job]) -> None:
        """While all are idle, answer the jobs on the caller's own thread."""
        self._all[0].finish(jobs, alone=True)

    def take(self, jobs: list[Job], *, next_frames: int | None = None) -> None:
        """Return when Triton may free the jobs' inputs, and a slot is free for the next batch.

        That is taken to be as large as this one, unless `next_frames` is given.
        """
        alone, frames = self.are_idle, sum(job.work.size for job in jobs)
        self._idle.remove(worker := self._first_idle(frames))
        worker.start(jobs, alone=alone)
        self._first_idle(next_frames or frames)

    def close(self) -> None:
        """Return when every job has been answered."""
        for worker in self._all:
            worker.close()

    def _first_idle(self, frames: int) -> "_Worker":
        workers = [worker for worker in reversed(self._all) if worker.fewest_frames <= frames]
        while self._idle.isdisjoint(workers):
            self._idle.add(self._freed.get())
        return next(worker for worker in workers if worker in self._idle)


class _Worker:
    def __init__(self, step: Step, slot: Slot, metrics: Metrics, freed: "queue.SimpleQueue[_Worker]") -> None:
        self._step, self._slot, self._metrics, self._freed = step, slot, metrics, freed
        self.fewest_frames = slot.fewest_frames
        self._device = cupy().cuda.Device() if isinstance(slot, GpuSlot) else contextlib.nullcontext()
        self.decode = step.decoder_for(slot)
        self._orders: queue.SimpleQueue[tuple[list[Job], bool] | None] = queue.SimpleQueue()
        self._submitted_at: float | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def start(self, jobs: list[Job], *, alone: bool) -> None:
        """Files are decoded on the worker's thread. All else is on its way before that thread wakes."""
        borrows = any(job.borrows for job in jobs)
        try:
            if borrows or not any(job.files for job in jobs):
                jobs = self._submit(jobs)
            if borrows:
                self._slot.release_inputs()
        except Exception as error:
            self._abandon(jobs, error)
            self._freed.put(self)
        else:
            self._orders.put((jobs, alone))

    def finish(self, jobs: list[Job], *, alone: bool) -> None:
        try:
            self._finish(jobs, alone)
        except Exception as error:
            self._abandon(jobs, error)

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()
        self._slot.close()

    def _serve(self) -> None:
        with self._device:
            while order := self._orders.get():
                self.finish(order[0], alone=order[1])
                del order  # It holds the frames.
                self._freed.put(self)

    def _submit(self, jobs: list[Job]) -> list[Job]:
        """Return the jobs that the slot took. The others have had their errors."""
        if any(job.files for job in jobs):
            started = time.perf_counter()
            jobs = self.decode(jobs)
            self._metrics.add(read=time.perf_counter() - started)
        if jobs:
            self._submitted_at = time.perf_counter()
            self._slot.submit([job.work for job in jobs])
        return jobs

    def _finish(self, jobs: list[Job], alone: bool) -> None:
        if self._submitted_at is None:
            jobs = self._submit(jobs)
        if self._submitted_at is None:
            return
        outputs = self._slot.collect(spin=alone)
        collected, start = time.perf_counter(), 0
        for job in jobs:
            self._step.respond(job, outputs, start)
            start += job.work.size
        self._metrics.add(run=collected - self._submitted_at, answer=time.perf_counter() - collected)
        self._submitted_at = None

    def _abandon(self, jobs: list[Job], error: Exception) -> None:
        self._submitted_at = None
        if isinstance(self._slot, GpuSlot):
            with contextlib.suppress(Exception):  # The first error is the one to report.
                self._slot.collect(spin=True)  # Uploads may still be reading the frames.
        for job in jobs:
            job.reply.fail(error)
