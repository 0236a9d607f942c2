"""The stream's side: starting relays, giving them cameras, and taking their results."""

import contextlib
import itertools
import json
import logging
import math
import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from boxcar.contract.errors import BoxcarError
from boxcar.results.detections import Detections
from boxcar.results.events import Event
from boxcar.sources.feeds import Feed, Frame, Treatment
from boxcar.sources.queues import Found, Queues
from boxcar.sources.relay.channel import Add, Channel, Ended, News, RelaySettings, Remove, Unpacker

FEWEST_CAMERAS, CAMERAS_A_RELAY = 24, 25
"""A stream reads fewer than the first itself."""
COST_WITH_RLES = 3
"""A camera whose masks are encoded counts as this many."""
MOST_WAITING = 128
"""Results that may wait for the consumer. Past that the relays look at fewer frames."""
_POLL_S, _EXIT_S = 0.002, 2.0
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import boxcar._relay; boxcar._relay.main()"

log = logging.getLogger("boxcar")


@dataclass(eq=False)
class _Relayed:
    feed: Feed
    treatment: Treatment
    """The feed's own, which the relay now carries out."""
    unpacker: Unpacker = field(default_factory=Unpacker)
    events: deque[tuple[Event, ...]] = field(default_factory=deque)

    def follow(self, _feed: Feed, _frame: Frame, found: Detections) -> tuple[Detections, tuple[Event, ...]]:
        return found, self.events.popleft()


class Relays:
    def __init__(
        self,
        settings: RelaySettings | None,
        queues: Queues,
        *,
        start: Callable[[Callable[[], None]], None],
        read_here: Callable[[Feed], None],
    ) -> None:
        """With no `settings` no relay is wanted. `start` runs a thread of the stream."""
        self._settings, self._queues, self._start, self._read_here = settings, queues, start, read_here
        self._relays: list[_Relay] = []
        self._keys = itertools.count()

    def wanted_for(self, cameras: int, processes: int) -> int:
        """Each of the server's processes gets as many, so that their requests are full."""
        if self._settings is None or os.name != "posix" or getattr(sys, "frozen", False):
            return 0
        cameras *= COST_WITH_RLES if self._settings.rles else 1
        if cameras < FEWEST_CAMERAS:
            return 0
        count, most = math.ceil(cameras / CAMERAS_A_RELAY), (os.cpu_count() or 1) // 2
        if min(count, most) < processes:
            return min(count, most)
        return processes * min(math.ceil(count / processes), most // processes)

    def add(self, feed: Feed, count: int) -> None:
        """Give the feed to the least busy of `count` relays."""
        self._relays = [relay for relay in self._relays if relay.is_alive]
        while len(self._relays) < count:
            self._relays.append(relay := _Relay(self._settings, self._queues, self._read_here))
            self._start(relay.listen)
        index, relay = min(enumerate(self._relays), key=lambda each: len(each[1].feeds))
        relay.add(next(self._keys), feed, (index, len(self._relays)))

    def remove(self, feed: Feed) -> None:
        for relay in self._relays:
            relay.remove(feed)

    def stop(self) -> None:
        for relay in self._relays:
            relay.stop()


class _Relay:
    def __init__(self, settings: object, queues: Queues, read_here: Callable[[Feed], None]) -> None:
        self.feeds: dict[int, _Relayed] = {}
        self.is_alive = True
        self._queues, self._read_here, self._lock = queues, read_here, threading.RLock()
        ours, theirs = socket.socketpair()
        with theirs:
            paths = json.dumps(list(map(str, sys.path)))
            command = [sys.executable, "-c", _START, paths, str(theirs.fileno())]
            # In its own session it gets no Ctrl-C. It ends when this process hangs up or dies.
            quiet: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], start_new_session=True, **quiet
            )
        self._channel = Channel(ours)
        self._tell(settings)

    def add(self, key: int, feed: Feed, share: tuple[int, int]) -> None:
        with self._lock:
            relayed = self.feeds[key] = _Relayed(feed, feed.treatment)
            message = Add(key, Feed(feed.source, feed.stats, feed.treatment), share)
            feed.treatment = Treatment(follow=relayed.follow)
        self._tell(message)

    def remove(self, feed: Feed) -> None:
        with self._lock:
            keys = [key for key, each in self.feeds.items() if each.feed is feed]
            for key in keys:
                del self.feeds[key]
        for key in keys:
            self._tell(Remove(key))

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.hang_up()

    def listen(self) -> None:
        try:
            while True:
                while self._queues.delivered_frames > MOST_WAITING and not self._queues.stopped.wait(_POLL_S):
                    pass
                if isinstance(message := self._channel.receive(), Exception):
                    raise message
                self._take(message)
        except (EOFError, ConnectionError):
            if not self._queues.stopped.is_set():
                raise BoxcarError(f"a process that read {len(self.feeds)} of the cameras has died") from None
        finally:
            self.is_alive = False
            self._channel.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_S)
            self._process.kill()
            self._process.wait()

    def _take(self, news: News) -> None:
        for level, text in news.logs:
            log.log(level, "%s", text)
        found: Found = []
        with self._lock:
            for key, stats in news.stats.items():
                if relayed := self.feeds.get(key):
                    vars(relayed.feed.stats).update(stats)
            for key, number, time_s, read_at, picture, detections, events in news.results:
                if relayed := self.feeds.get(key):
                    relayed.events.append(events)
                    name, picture = relayed.feed.source.name, relayed.unpacker.unpack(picture)
                    found.append((relayed.feed, Frame(name, number, time_s, picture, read_at), detections))
            ended = [(self.feeds.pop(each.key), each) for each in news.ended if each.key in self.feeds]
        if found:
            self._queues.deliver(found)
        for relayed, end in ended:
            self._end(relayed, end)

    def _end(self, relayed: _Relayed, end: Ended) -> None:
        feed = relayed.feed
        if end.needs_pixels:
            feed.treatment, feed.stats.state = relayed.treatment, "waiting"
            self._read_here(feed)
        else:
            feed.failure, feed.crash = end.failure, end.crash
            self._queues.finish_reading(feed)

    def _tell(self, message: object) -> None:
        with contextlib.suppress(OSError):  # The listener reports a relay that has died.
            self._channel.send(message)
