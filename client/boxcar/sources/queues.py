"""The two bounded queues between the readers, the senders and the consumer."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections

YIELD_S = 1.0
"""How long files give way after a live frame was dropped."""


class Frame(NamedTuple):
    source: str
    number: int
    time_s: float
    picture: Picture
    read_at: float
    """By `time.monotonic`."""


Found = list[tuple[Frame, Detections]]


@dataclass
class Batch:
    frames: list[Frame]
    found: Found | None = None


class Stopped(Exception):
    """Unwinds a thread whose stream has ended."""


class Queues:
    """Frames wait in one line for a sender; batches wait in the order taken for the consumer.

    The line holds one frame of each live source, and two batches of file frames. While live frames are
    being dropped it holds only one of those, so all files together get the share of one camera. A batch
    counts against `max_in_flight` until the consumer takes it, so a slow consumer holds everything back.
    """

    def __init__(self, *, readers: int, batch_size: int, max_in_flight: int) -> None:
        self.stopped = threading.Event()
        self._readers, self._batch_size, self._max_in_flight = readers, batch_size, max_in_flight
        self._line: dict[Hashable, Frame] = {}
        self._file_frames = 0
        self._yield_until = 0.0
        self._batches: deque[Batch] = deque()
        self._lock = threading.RLock()  # the garbage collector may call `stop` on a thread that holds it
        self._room, self._work = threading.Condition(self._lock), threading.Condition(self._lock)
        self._watcher: Future[None] | None = None

    def put(self, frame: Frame) -> None:
        """Add a frame that must not be lost, waiting for room."""
        with self._lock:
            self._room.wait_for(lambda: self._file_frames < self._file_room() or self.stopped.is_set())
            self._file_frames += 1
            self._add((frame.source, frame.number), frame)

    def put_newest(self, frame: Frame) -> bool:
        """Add a live frame. True if it took the place, and the turn, of an older one."""
        with self._lock:
            if replaced := frame.source in self._line:
                self._yield_until = time.monotonic() + YIELD_S
            self._add(frame.source, frame)
            return replaced

    def reader_ended(self) -> None:
        with self._lock:
            self._readers -= 1
            self._wake_consumer()

    def take_batch(self) -> Batch:
        """Whatever is waiting, as soon as there is room for it. Batches fill only under load."""
        with self._lock:
            self._work.wait_for(lambda: self._can_send() or self.stopped.is_set())
            self._check_running()
            keys = list(itertools.islice(self._line, self._batch_size))
            batch = Batch([self._line.pop(key) for key in keys])
            self._batches.append(batch)
            freed = sum(isinstance(key, tuple) for key in keys)
            self._file_frames -= freed
            self._room.notify(freed)
            self._wake_sender()
            return batch

    def finish(self, batch: Batch, found: Found) -> None:
        with self._lock:
            batch.found = found
            self._wake_consumer()

    def pop(self) -> Found | Future[None] | None:
        """The oldest batch's results, else a future to wait on before asking again. None at the end."""
        with self._lock:
            if self._batches and self._batches[0].found is not None:
                found = self._batches.popleft().found
                self._wake_sender()
                return found
            if self._ended():
                return None
            if self._watcher is None:
                self._watcher = Future()
                self._watcher.set_running_or_notify_cancel()  # so that a cancelled task cannot spoil it
            return self._watcher

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            self._room.notify_all()
            self._work.notify_all()
            self._wake_consumer()

    def _add(self, key: Hashable, frame: Frame) -> None:
        self._check_running()
        self._line[key] = frame
        self._wake_sender()

    def _file_room(self) -> int:
        return 1 if time.monotonic() < self._yield_until else 2 * self._batch_size

    def _check_running(self) -> None:
        if self.stopped.is_set():
            raise Stopped

    def _can_send(self) -> bool:
        return bool(self._line) and len(self._batches) < self._max_in_flight

    def _ended(self) -> bool:
        return self.stopped.is_set() or not (self._readers or self._line or self._batches)

    def _wake_sender(self) -> None:
        if self._can_send():
            self._work.notify()

    def _wake_consumer(self) -> None:
        if self._watcher and (self._ended() or (self._batches and self._batches[0].found is not None)):
            watcher, self._watcher = self._watcher, None
            watcher.set_result(None)
