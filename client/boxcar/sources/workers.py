"""The threads of a stream: readers that decode, and senders that wait for the server."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections
from boxcar.sources.finding import MAY_BE_LIVE, Source
from boxcar.sources.queues import Found, Frame, Queues, Stopped
from boxcar.sources.reader import Reader, log
from boxcar.sources.results import SourceStats

Send = Callable[[list[Picture]], list[Future[Detections]]]

OPEN_VIDEOS = 8
"""Video files that are read at once. The rest wait their turn; live sources never do."""
JOIN_S = 1.0


class Workers:
    """Holds no reference to its `Stream`, so that a stream nobody reads any more is collected and stops."""

    def __init__(
        self,
        send: Send,
        sources: list[Source],
        stats: dict[str, SourceStats],
        *,
        batch_size: int,
        max_in_flight: int,
        on_stop: Callable[[], None],
    ) -> None:
        self._send_frames, self._stats, self._on_stop = send, stats, on_stop
        self._pid = os.getpid()
        self._failures: dict[str, str] = {}
        self._crash: Exception | None = None
        self._may_run_on = len(sources) > 1 or any(source.kind == "frames" for source in sources)
        lanes = _lanes(sources)
        self.queues = Queues(readers=len(lanes), batch_size=batch_size, max_in_flight=max_in_flight)
        jobs = [partial(self._read, lane) for lane in lanes] + [partial(self._send)] * max_in_flight
        self._threads = [
            threading.Thread(target=self._run, args=(job,), name="boxcar-stream", daemon=True) for job in jobs
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """A thread that is stuck on a silent camera ends by itself at its time-out."""
        if os.getpid() != self._pid:  # a fork has none of the threads, and may have their lock
            return
        self.queues.stop()
        self._on_stop()
        deadline = time.monotonic() + JOIN_S
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))

    def raise_failures(self) -> None:
        if self._crash:
            raise self._crash
        if self._failures:
            name, problem = next(iter(self._failures.items()))
            count = f"{len(self._failures)} of {len(self._stats)} sources failed. " * (len(self._stats) > 1)
            raise InvalidInputError(f"{count}{name}: {problem}")

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Stopped:
            pass
        except Exception as error:  # raised again in the consumer's thread
            if not self.queues.stopped.is_set():
                self._crash = error
            self.queues.stop()

    def _read(self, lane: deque[Source]) -> None:
        while source := _next_of(lane):
            stats = self._stats[source.name]
            try:
                Reader(source, stats, self.queues).read()
            except (InvalidInputError, OSError) as error:
                self._fail(source.name, error)
            except Stopped:
                raise
            except Exception as error:  # the user's own iterable broke: its frames so far still count
                self._fail(source.name, error)
                self._crash = error
            stats.state = "failed" if source.name in self._failures else "ended"
        self.queues.reader_ended()

    def _send(self) -> None:
        while True:
            batch = self.queues.take_batch()
            self.queues.finish(batch, self._detect(batch.frames))
            del batch  # or an idle sender would keep its frames alive

    def _detect(self, frames: list[Frame]) -> Found:
        found: Found = []
        for frame, future in zip(frames, self._send_frames([frame.picture for frame in frames]), strict=True):
            try:
                found.append((frame, future.result()))
            except InvalidInputError as error:
                self._fail(frame.source, error)
        return found

    def _fail(self, name: str, error: Exception) -> None:
        """Logged at once, unless the stream is about to end with this very error."""
        problem = (getattr(error, "strerror", None) or str(error)).removeprefix(f"{name}: ")
        if name not in self._failures and (self._may_run_on or self._stats[name].live):
            log.error("%s: %s", name, problem)
        self._failures.setdefault(name, problem)
        self._stats[name].state, self._stats[name].problem = "failed", problem


def _lanes(sources: list[Source]) -> list[deque[Source]]:
    """A thread's work each. Pictures keep their order in one lane, and video files share several."""
    pictures = deque(source for source in sources if source.kind in ("picture", "broken"))
    videos = deque(source for source in sources if source.kind == "video")
    others = [deque([source]) for source in sources if source.kind in MAY_BE_LIVE]
    return [pictures, *[videos] * min(len(videos), OPEN_VIDEOS), *others]


def _next_of(lane: deque[Source]) -> Source | None:
    with contextlib.suppress(IndexError):  # another thread may take the last one first
        return lane.popleft()
    return None
