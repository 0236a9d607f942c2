"""The two bounded queues between the readers, the senders and the consumer."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from boxcar.results.detections import Detections
from boxcar.sources.feeds import Feed, Frame

__all__ = ["Batch", "Found", "Frame", "Inlet", "Queues", "Stopped"]

YIELD_S = 1.0
"""How long files give way after a live frame was dropped."""
MOST_FILE_BYTES = 1 << 30
"""Of files' decoded frames that the consumer has yet to take. A larger frame goes alone."""

Found = list[tuple[Feed, Frame, Detections]]


@dataclass
class Batch:
    frames: list[tuple[Feed, Frame]]
    turn: int
    found: Found | None = None
    file_bytes: int = 0


class Stopped(Exception):
    """Unwinds a thread whose source was removed, or whose stream has ended."""


class Inlet:
    """One reader's way into the queues."""

    def __init__(self, queues: "Queues", feed: Feed) -> None:
        self.feed = feed
        self.stopped = threading.Event()
        """Set when the source is removed or the stream ends."""
        self._queues = queues

    def put(self, frame: Frame) -> None:
        """Add a frame that must not be lost, waiting for room."""
        self._queues.put(self.feed, frame)

    def put_newest(self, frame: Frame) -> bool:
        """Add a live frame. True if it took the place, and the turn, of an older one."""
        return self._queues.put_newest(self.feed, frame)

    def deliver(self, found: Found) -> None:
        """Add results that came by another way than the line. The reader bounds how many wait."""
        self._queues.deliver(found)


class Queues:
    """Frames wait in one line for a sender; batches wait in the order taken for the consumer.

    The line holds one frame of each live source, and two batches of file frames. While live frames are
    being dropped it holds only one of those, so all files together get the share of one camera. A batch
    counts against `max_in_flight` until the consumer takes it, so a slow consumer holds everything back.
    """

    def __init__(self, *, batch_size: int, max_in_flight: int) -> None:
        self.stopped = threading.Event()
        self.max_in_flight = max_in_flight
        self._batch_size = batch_size
        self._unread: dict[Feed, Inlet | None] = {}
        """The sources that may still give frames, each with its inlet once it is being read."""
        self._line: dict[Hashable, tuple[Feed, Frame]] = {}
        self._file_frames = self._file_bytes = 0
        self._yield_until = 0.0
        self._batches: deque[Batch] = deque()
        self._delivered: deque[Batch] = deque()
        self.delivered_frames = 0
        """Of the results that passed the line by, those that the consumer has yet to take."""
        self._turns = itertools.count()
        self._lock = threading.RLock()  # the garbage collector may call `stop` on a thread that holds it
        self._room, self._work = threading.Condition(self._lock), threading.Condition(self._lock)
        self._watcher: Future[None] | None = None

    def expect(self, feeds: list[Feed]) -> None:
        """The stream does not end before each of these has been read or removed."""
        with self._lock:
            if self.stopped.is_set():
                raise Stopped
            self._unread.update(dict.fromkeys(feeds))

    @contextlib.contextmanager
    def reading(self, feed: Feed) -> Iterator[Inlet]:
        with self._lock:
            self._check_running(feed)
            inlet = self._unread[feed] = Inlet(self, feed)
        try:
            yield inlet
        finally:
            self.finish_reading(feed)

    def finish_reading(self, feed: Feed) -> None:
        with self._lock:
            self._unread.pop(feed, None)
            self._wake_consumer()

    def is_reading(self, feed: Feed) -> bool:
        return feed in self._unread

    def remove(self, feed: Feed) -> None:
        """Nothing waits for the source's reader, which may be stuck on a silent camera."""
        with self._lock:
            feed.removed = True
            if inlet := self._unread.pop(feed, None):
                inlet.stopped.set()
            keys = [key for key, (owner, _) in self._line.items() if owner is feed]
            self._release(self._file_bytes_of(keys))
            self._take(keys)
            self._wake_consumer()

    def put(self, feed: Feed, frame: Frame) -> None:
        with self._lock:
            self._room.wait_for(lambda: self._has_room_for(frame) or self._is_over(feed))
            self._add((feed, frame.number), feed, frame)
            self._file_frames += 1
            self._file_bytes += _nbytes(frame)

    def put_newest(self, feed: Feed, frame: Frame) -> bool:
        with self._lock:
            if replaced := feed in self._line:
                self._yield_until = time.monotonic() + YIELD_S
            self._add(feed, feed, frame)
            return replaced

    def take_batch(self) -> Batch:
        """Whatever is waiting, as soon as there is room for it. Batches fill only under load."""
        with self._lock:
            self._work.wait_for(lambda: self._can_send() or self.stopped.is_set())
            if self.stopped.is_set():
                raise Stopped
            keys = list(itertools.islice(self._line, self._batch_size))
            file_bytes = self._file_bytes_of(keys)
            batch = Batch(self._take(keys), next(self._turns), file_bytes=file_bytes)
            self._batches.append(batch)
            self._wake_sender()
            return batch

    def finish(self, batch: Batch, found: Found) -> None:
        with self._lock:
            batch.found = found
            self._wake_consumer()

    def deliver(self, found: Found) -> None:
        with self._lock:
            self._delivered.append(Batch([], next(self._turns), found))
            self.delivered_frames += len(found)
            self._wake_consumer()

    def pop(self) -> Found | Future[None] | None:
        """The oldest batch's results, else a future to wait on before asking again. None at the end."""
        with self._lock:
            if self._has_answer() and not (
                self._delivered and self._delivered[0].turn < self._batches[0].turn
            ):
                batch = self._batches.popleft()
                self._release(batch.file_bytes)
                self._wake_sender()
                return batch.found
            if self._delivered:
                found = self._delivered.popleft().found or []
                self.delivered_frames -= len(found)
                return found
            if self._ended():
                self.stop()  # under the lock, so that a source is either added in time or refused
                return None
            if self._watcher is None:
                self._watcher = Future()
                self._watcher.set_running_or_notify_cancel()  # so that a cancelled task cannot spoil it
            return self._watcher

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            for inlet in filter(None, self._unread.values()):
                inlet.stopped.set()
            self._room.notify_all()
            self._work.notify_all()
            self._wake_consumer()

    def _add(self, key: Hashable, feed: Feed, frame: Frame) -> None:
        self._check_running(feed)
        self._line[key] = feed, frame
        self._wake_sender()

    def _take(self, keys: list[Hashable]) -> list[tuple[Feed, Frame]]:
        freed = sum(isinstance(key, tuple) for key in keys)
        self._file_frames -= freed
        self._room.notify(freed)
        return [self._line.pop(key) for key in keys]

    def _file_bytes_of(self, keys: list[Hashable]) -> int:
        return sum(_nbytes(self._line[key][1]) for key in keys if isinstance(key, tuple))

    def _release(self, file_bytes: int) -> None:
        self._file_bytes -= file_bytes
        self._room.notify_all()

    def _has_room_for(self, frame: Frame) -> bool:
        most_frames = 1 if time.monotonic() < self._yield_until else 2 * self._batch_size
        fits = not self._file_bytes or self._file_bytes + _nbytes(frame) <= MOST_FILE_BYTES
        return fits and self._file_frames < most_frames

    def _is_over(self, feed: Feed) -> bool:
        return feed.removed or self.stopped.is_set()

    def _check_running(self, feed: Feed) -> None:
        if self._is_over(feed):
            raise Stopped

    def _can_send(self) -> bool:
        return bool(self._line) and len(self._batches) < self.max_in_flight

    def _ended(self) -> bool:
        return self.stopped.is_set() or not (self._unread or self._line or self._batches or self._delivered)

    def _has_answer(self) -> bool:
        return bool(self._batches) and self._batches[0].found is not None

    def _wake_sender(self) -> None:
        if self._can_send():
            self._work.notify()

    def _wake_consumer(self) -> None:
        if self._watcher and (self._delivered or self._has_answer() or self._ended()):
            watcher, self._watcher = self._watcher, None
            watcher.set_result(None)


def _nbytes(frame: Frame) -> int:
    """A picture that is still a file takes next to nothing."""
    return getattr(frame.picture, "nbytes", 0)
