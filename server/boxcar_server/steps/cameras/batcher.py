"""The detector behind the decoders. It takes memory on the GPU only once a camera needs it."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future

from boxcar_server.steps.jobs import Job
from boxcar_server.steps.workers import Workers


class Batcher:
    """A free slot takes whatever is waiting, so batches fill under load and nothing waits otherwise."""

    def __init__(self, open_workers: Callable[[], Workers], most_frames: int) -> None:
        self._open_workers, self._most_frames = open_workers, most_frames
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._opened: Future[None] | None = None
        self._thread: threading.Thread | None = None

    @property
    def is_warm(self) -> bool:
        return self._opened is not None and self._opened.done() and not self._opened.exception()

    def warm_up(self) -> Future[None]:
        """Start to load the engine, unless that is under way or done. Call this from one thread only."""
        if self._opened is None or (self._opened.done() and not self.is_warm):
            self._opened = Future()
            self._thread = threading.Thread(target=self._serve, args=(self._opened,), daemon=True)
            self._thread.start()
        return self._opened

    def put(self, job: Job) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        """Return when every job has been answered."""
        self._jobs.put(None)
        if self._thread:
            self._thread.join()

    def _serve(self, opened: Future[None]) -> None:
        try:
            workers = self._open_workers()
        except Exception as error:
            opened.set_exception(error.with_traceback(None))  # Its frames hold the slots that did fit.
            return
        opened.set_result(None)
        held: list[Job | None] = []
        while first := held.pop() if held else self._jobs.get():
            batch, room = [first], self._most_frames - first.work.size
            while room and not held and not self._jobs.empty():
                if (job := self._jobs.get()) and job.work.size <= room:
                    batch.append(job)
                    room -= job.work.size
                else:
                    held.append(job)
            workers.take(batch)
            del batch, first
        workers.close()
