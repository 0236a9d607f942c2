"""Many sources through one detector: readers → one line of frames → senders → the consumer."""

import asyncio
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from boxcar.results.detections import Detections
from boxcar.sources.feeds import PLAIN, Feed, Frame, StatsByName, Treatment
from boxcar.sources.finding import One, Source, Sources, find_sources
from boxcar.sources.pace import checked_fps
from boxcar.sources.relay.channel import RelaySettings
from boxcar.sources.results import Result, SourceStats
from boxcar.sources.workers import Send, Workers
from boxcar.transport.decoders import PacketRoute
from boxcar.transport.options import MOST_IN_FLIGHT, whole

__all__ = ["Result", "SourceStats", "Sources", "Stream"]


class Stream:
    """What `Client.stream` returns: a `Result` a frame, in order for each source, for `for` or `async for`.

    A source that cannot be read is logged and the others go on; `InvalidInputError` follows the last
    result. The threads end with the sources, on `close`, or when the stream is no longer referred to.
    """

    stats: Mapping[str, SourceStats]
    """By source name."""

    def __init__(
        self,
        send: Send,
        sources: Sources,
        *,
        batch_size: int,
        max_in_flight: int | None = None,
        live: bool = False,
        fps: float | None = None,
        treat: Callable[..., Treatment] = lambda _source, **_own: PLAIN,
        on_stop: Callable[[], None] = lambda: None,
        route: PacketRoute | None = None,
        relay_settings: RelaySettings | None = None,
    ) -> None:
        batch_size = whole("batch_size", batch_size, 1, math.inf)
        if max_in_flight is not None:
            max_in_flight = whole("max_in_flight", max_in_flight, 1, MOST_IN_FLIGHT)
        self._live, self._treat = live, treat
        self._ready: deque[tuple[Feed, Frame, Detections]] = deque()
        self._workers = Workers(
            send,
            batch_size=batch_size,
            max_in_flight=max_in_flight,
            fps=checked_fps(fps),
            on_stop=on_stop,
            route=route,
            relay_settings=relay_settings,
        )
        self.stats = StatsByName(self._workers.feeds)
        self._stop = weakref.finalize(self, self._workers.stop)
        self._workers.add([self._feed(source) for source in find_sources(sources)])

    def add(
        self,
        name: str,
        source: One,
        *,
        roi: Sequence[float] | None = None,
        lines: Iterable[Any] | None = None,
        zones: Iterable[Any] | None = None,
    ) -> None:
        """Start reading one more source. Any thread may call this, until the stream has ended.

        Its own `roi`, `lines` and `zones` take the place of the stream's.
        """
        found = find_sources({name: source})
        self._workers.add([self._feed(each, roi=roi, lines=lines, zones=zones) for each in found])

    def remove(self, name: str) -> None:
        """Stop reading a source, and forget its totals, its failure and its results that are on their way.

        The name of a folder or a list stands for all the sources in it.
        """
        self._workers.remove(str(name))

    def close(self) -> None:
        """Stop reading. Any thread may call this; a loop over the stream then ends."""
        self._stop()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Result:
        while isinstance(step := self._step(), Future):
            step.result()
        if step is None:
            raise StopIteration
        return step

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Result:
        await asyncio.sleep(0)  # other tasks get their turn even while results are always ready
        while isinstance(step := self._step(), Future):
            await asyncio.wrap_future(step)
        if step is None:
            raise StopAsyncIteration
        return step

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Stream":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _feed(self, source: Source, **own: object) -> Feed:
        stats = SourceStats(live=self._live and source.kind == "frames")
        return Feed(source, stats, self._treat(source, **own))

    def _step(self) -> Result | Future[None] | None:
        """The next result, else a future to wait on before asking again. None at the end."""
        while self._stop.alive:
            if self._ready:
                feed, frame, detections = self._ready.popleft()
                if not feed.removed:
                    return feed.hand_over(frame, detections)
            elif isinstance(found := self._workers.queues.pop(), Future):
                return found
            elif found is None:
                self.close()
                self._workers.raise_failures()
            else:
                self._ready.extend(found)
        return None
