"""The detector behind the decoders. It takes memory on the GPU only once a camera needs it."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # They can be imported only inside Triton.
    from boxcar_server.steps.cameras.exchange import Exchange
    from boxcar_server.steps.jobs import Job
    from boxcar_server.steps.workers import Workers

_POLL_S = 0.001


class Batcher:
    """Fills each batch from the requests in turn, and cuts one in two where the batch is full.

    The engine takes as long over a padded batch as over a full one. Were requests kept whole, those of
    cameras that had fallen behind would need two batches each, and the cameras would never catch up.
    """

    def __init__(self, open_workers: Callable[[], "Workers"], most_frames: int) -> None:
        self._open_workers, self._most_frames = open_workers, most_frames
        self._arrivals: queue.SimpleQueue[Exchange | None] = queue.SimpleQueue()
        self._waiting: deque[Exchange] = deque()
        self._opened: Future[None] | None = None
        self._thread: threading.Thread | None = None
        self._is_closing = False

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

    def put(self, exchange: "Exchange") -> None:
        """Queue a request that has frames."""
        self._arrivals.put(exchange)

    def close(self) -> None:
        """Return when every request has been answered."""
        self._arrivals.put(None)
        if self._thread:
            self._thread.join()

    def _serve(self, opened: Future[None]) -> None:
        try:
            workers = self._open_workers()
        except Exception as error:
            opened.set_exception(error.with_traceback(None))  # Its frames hold the slots that did fit.
            return
        opened.set_result(None)
        while frames := self._gather():
            if frames < workers.fewest_frames and not workers.are_idle:
                time.sleep(_POLL_S)  # More may come while the GPU has other work.
            else:
                workers.take(self._next_batch(), next_frames=self._most_frames)
        workers.close()

    def _gather(self) -> int:
        """Return how many frames are waiting, as soon as any is. After the last it returns 0."""
        while not (self._arrivals.empty() and (self._waiting or self._is_closing)):
            if exchange := self._arrivals.get():
                self._waiting.append(exchange)
            else:
                self._is_closing = True
        return sum(each.frames_left for each in self._waiting)

    def _next_batch(self) -> list["Job"]:
        batch, room = [], self._most_frames
        while room and self._waiting:
            batch.append(job := self._waiting[0].next_job(room))
            room -= job.work.size
            if not self._waiting[0].frames_left:
                self._waiting.popleft()
        return batch
