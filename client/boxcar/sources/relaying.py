"""A relay's own side: it reads the cameras that it is given, and sends their results to the stream."""

import contextlib
import logging
import time
from collections import deque
from concurrent.futures import Future
from concurrent.futures import TimeoutError as StillWaiting

from boxcar.results.detections import prepare_rles
from boxcar.sources.feeds import Feed
from boxcar.sources.finding import Source
from boxcar.sources.queues import Found
from boxcar.sources.relay.channel import Add, Channel, Ended, News, Packer
from boxcar.sources.results import SourceStats
from boxcar.sources.workers import Workers
from boxcar.transport.decoders import PacketRoute

STATS_EVERY_S = 0.1
_STREAMS_OWN = "frames", "latency_s"


class Relay(logging.Handler):
    def __init__(self, channel: Channel, workers: Workers, route: PacketRoute, *, rles: bool) -> None:
        super().__init__()
        self._channel, self._workers, self._route, self._rles = channel, workers, route, rles
        self._feeds: dict[Feed, tuple[int, Packer]] = {}
        self._logs: deque[tuple[int, str]] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self._logs.append((record.levelno, record.getMessage()))

    def run(self) -> None:
        """Return when the stream hangs up."""
        queues = self._workers.queues
        queues.expect([Feed(Source("", "broken", ""), SourceStats())])  # It is never read, so nothing ends.
        self._workers.start(self._obey)
        stats_due = 0.0
        while (step := queues.pop()) is not None:
            found: Found = []
            while isinstance(step, list):
                found += step
                step = queues.pop()
            if not found and isinstance(step, Future):
                with contextlib.suppress(StillWaiting):
                    step.result(STATS_EVERY_S)
            is_due = time.monotonic() > stats_due
            if found or is_due:
                stats_due = time.monotonic() + STATS_EVERY_S if is_due else stats_due
                self._channel.send(self._news(found, of_all=is_due))
        self._workers.raise_crash()

    def _obey(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                if isinstance(order := self._channel.receive(), Add):
                    self._route.share = order.share
                    self._forget(
                        [feed for feed in list(self._feeds) if feed.source.name == order.feed.source.name]
                    )
                    self._feeds[order.feed] = order.key, Packer()
                    self._workers.add([order.feed])
                else:
                    self._forget([feed for feed, (key, _) in list(self._feeds.items()) if key == order.key])
        self._workers.queues.stop()

    def _forget(self, feeds: list[Feed]) -> None:
        for feed in feeds:
            if self._feeds.pop(feed, None):
                self._workers.forget(feed)

    def _news(self, found: Found, *, of_all: bool) -> News:
        feeds, news = self._feeds.copy(), News([], {}, [], [])
        for feed, frame, detections in found:
            if feed in feeds:
                (key, packer), result = feeds[feed], feed.hand_over(frame, detections)
                if self._rles:
                    prepare_rles(result.detections)
                picture = packer.pack(frame.picture)
                news.results.append(
                    (
                        key,
                        frame.number,
                        frame.time_s,
                        frame.read_at,
                        picture,
                        result.detections,
                        result.events,
                    )
                )
        for feed in feeds if of_all else {feed for feed, _, _ in found} & feeds.keys():
            is_over = of_all and not self._workers.queues.is_reading(feed) and feed.stats.finished
            key, stats = feeds[feed][0], vars(feed.stats)
            news.stats[key] = {name: value for name, value in stats.items() if name not in _STREAMS_OWN}
            if is_over:
                news.ended.append(Ended(key, feed.failure, feed.crash, feed.needs_pixels))
                self._forget([feed])
        while self._logs:
            news.logs.append(self._logs.popleft())
        return news
