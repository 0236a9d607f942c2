"""The threads of a stream: readers that decode, and senders that wait for the server."""

import contextlib
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.geometry import Region
from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections
from boxcar.sources.coded.courier import Courier
from boxcar.sources.feeds import Feed, Frame
from boxcar.sources.finding import MAY_BE_LIVE
from boxcar.sources.queues import Found, Inlet, Queues, Stopped
from boxcar.sources.reader import NeedsPixels, Reader, log
from boxcar.sources.relay.channel import RelaySettings
from boxcar.sources.relay.relays import Relays
from boxcar.transport.decoders import PacketRoute

Send = Callable[[list[Picture], list[Region | None]], list[Future[Detections]]]

OPEN_VIDEOS = 8
"""Video files that are read at once. The rest wait their turn; live sources never do."""
FEWEST_SENDERS, MOST_SENDERS, CAMERAS_A_SENDER = 4, 16, 3
"""Unless `max_in_flight` is given. Cameras' frames leave as they come, in small batches."""
JOIN_S = 1.0


@dataclass
class _Lane:
    """Sources that wait for one of a few threads."""

    free_threads: int
    waiting: OrderedDict[Feed, None] = field(default_factory=OrderedDict)


class Workers:
    """Holds no reference to its `Stream`, so that a stream nobody reads any more is collected and stops."""

    def __init__(
        self,
        send: Send,
        *,
        batch_size: int,
        max_in_flight: int | None,
        fps: float | None,
        on_stop: Callable[[], None],
        route: PacketRoute | None = None,
        relay_settings: RelaySettings | None = None,
        is_relay: bool = False,
    ) -> None:
        """With a `route`, videos may travel as packets. Relays, too, need `relay_settings`."""
        self.feeds: dict[str, Feed] = {}
        self.queues = Queues(batch_size=batch_size, max_in_flight=0)
        self._send_frames, self._max_in_flight, self._fps, self._on_stop = send, max_in_flight, fps, on_stop
        self._pid = os.getpid()
        self._crash: Exception | None = None
        self._pictures, self._videos = _Lane(1), _Lane(OPEN_VIDEOS)  # one thread keeps pictures in order
        self._cameras = 0
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._threads_lock = threading.RLock()
        """Guards only that set, since a thread may be started under any other lock."""
        self._lock = threading.RLock()  # the garbage collector may call `stop` on a thread that holds it
        self._courier, self._is_relay = Courier(route, self.start) if route else None, is_relay
        self._relays = Relays(relay_settings, self.queues, start=self.start, read_here=self._schedule)

    def add(self, feeds: list[Feed]) -> None:
        relays = self._relays_for(self._cameras + sum(feed.source.kind == "url" for feed in feeds))
        with self._lock:
            if taken := [feed.source.name for feed in feeds if feed.source.name in self.feeds]:
                raise InvalidInputError(f"the stream has a source named {taken[0]!r}; remove it first")
            try:
                self.queues.expect(feeds)
            except Stopped:
                raise BoxcarError("the stream has ended; add a source before the last one ends") from None
            self.feeds.update((feed.source.name, feed) for feed in feeds)
            self._cameras += sum(feed.source.kind in MAY_BE_LIVE for feed in feeds)
            self._add_senders()
            for feed in feeds:
                if relays and feed.source.kind == "url":
                    self._relays.add(feed, relays)
                else:
                    self._schedule(feed)

    def remove(self, name: str) -> None:
        with self._lock:
            inside = (each for each in self.feeds if each.startswith(f"{name}/"))
            if not (names := [name] if name in self.feeds else list(inside)):
                raise InvalidInputError(f"the stream has no source named {name!r}")
            for feed in [self.feeds[each] for each in names]:
                self.forget(feed)

    def forget(self, feed: Feed) -> None:
        with self._lock:
            del self.feeds[feed.source.name]
            self._cameras -= feed.source.kind in MAY_BE_LIVE
            self._pictures.waiting.pop(feed, None)
            self._videos.waiting.pop(feed, None)
            self.queues.remove(feed)
            self._relays.remove(feed)
            feed.stats.state = "failed" if feed.failure else "ended"

    def stop(self) -> None:
        """A thread that is stuck on a silent camera ends by itself at its time-out."""
        if os.getpid() != self._pid:  # a fork has none of the threads, and may have their lock
            return
        self.queues.stop()
        self._on_stop()
        self._relays.stop()
        if self._courier:
            self._courier.stop()
        deadline = time.monotonic() + JOIN_S
        if self._threads_lock.acquire(timeout=JOIN_S):
            threads = list(self._threads)
            self._threads_lock.release()
            for thread in [] if threading.current_thread() in threads else threads:
                thread.join(max(0, deadline - time.monotonic()))

    def start(self, job: Callable[[], None]) -> None:
        """Run the job on a thread of its own. If it fails, the stream does."""
        thread = threading.Thread(target=self._run, args=(job,), name="boxcar-stream", daemon=True)
        thread.start()
        with self._threads_lock:
            self._threads.add(thread)

    def raise_crash(self) -> None:
        if self._crash:
            raise self._crash

    def raise_failures(self) -> None:
        self.raise_crash()
        feeds = list(self.feeds.values())
        if crash := next((feed.crash for feed in feeds if feed.crash), None):
            raise crash
        if failed := [feed for feed in feeds if feed.failure]:
            count = f"{len(failed)} of {len(feeds)} sources failed. " * (len(feeds) > 1)
            raise InvalidInputError(f"{count}{failed[0].source.name}: {failed[0].failure}")

    def _relays_for(self, cameras: int) -> int:
        if not (self._courier and self._relays.wanted_for(cameras, 1)):
            return 0
        places = self._courier.route.survey()
        return self._relays.wanted_for(cameras, len(places)) if places else 0

    def _add_senders(self) -> None:
        usual = min(MOST_SENDERS, max(FEWEST_SENDERS, self._cameras // CAMERAS_A_SENDER))
        while self.queues.max_in_flight < (self._max_in_flight or usual):
            self.queues.max_in_flight += 1
            self.start(self._send)

    def _schedule(self, feed: Feed) -> None:
        if feed.source.kind in MAY_BE_LIVE:
            self.start(partial(self._read, feed))
            return
        lane = self._videos if feed.source.kind == "video" else self._pictures
        lane.waiting[feed] = None
        if lane.free_threads:
            lane.free_threads -= 1
            self.start(partial(self._read_lane, lane))

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Stopped:
            pass
        except Exception as error:  # raised again in the consumer's thread
            if not self.queues.stopped.is_set():
                self._crash = error
            self.queues.stop()

    def _read_lane(self, lane: _Lane) -> None:
        while feed := self._next_of(lane):
            self._read(feed)

    def _next_of(self, lane: _Lane) -> Feed | None:
        with self._lock:
            if lane.waiting and not self.queues.stopped.is_set():
                return lane.waiting.popitem(last=False)[0]
            lane.free_threads += 1
            return None

    def _read(self, feed: Feed) -> None:
        with contextlib.suppress(Stopped), self.queues.reading(feed) as inlet:
            self._read_into(inlet)
            feed.stats.state = "failed" if feed.failure else "ended"

    def _read_into(self, inlet: Inlet) -> None:
        feed = inlet.feed
        try:
            Reader(
                feed.source,
                feed.stats,
                inlet,
                fps=self._fps,
                courier=self._courier,
                only_packets=self._is_relay,
            ).read()
        except NeedsPixels:
            feed.needs_pixels = True
        except (InvalidInputError, OSError) as error:
            self._fail(feed, error)
        except Stopped:
            raise
        except Exception as error:  # the user's own iterable broke: its frames so far still count
            self._fail(feed, error)
            feed.crash = error

    def _send(self) -> None:
        while True:
            batch = self.queues.take_batch()
            self.queues.finish(batch, self._detect(batch.frames))
            del batch  # or an idle sender would keep its frames alive

    def _detect(self, frames: list[tuple[Feed, Frame]]) -> Found:
        found: Found = []
        frames = [(feed, feed.ready_to_send(frame)) for feed, frame in frames]
        regions = [feed.treatment.roi for feed, _ in frames]
        futures = self._send_frames([frame.picture for _, frame in frames], regions)
        for (feed, frame), future in zip(frames, futures, strict=True):
            try:
                found.append((feed, frame, future.result()))
            except InvalidInputError as error:
                self._fail(feed, error)
                feed.stats.skipped += 1
        return found

    def _fail(self, feed: Feed, error: Exception) -> None:
        """Logged at once, unless the stream is about to end with this very error."""
        name = feed.source.name
        problem = (getattr(error, "strerror", None) or str(error) or repr(error)).removeprefix(f"{name}: ")
        may_run_on = len(self.feeds) > 1 or self._is_relay or feed.source.kind == "frames" or feed.stats.live
        if may_run_on and not feed.failure and not feed.removed:
            log.error("%s: %s", name, problem)
        feed.failure = feed.failure or problem
        feed.stats.state, feed.stats.problem = "failed", problem
