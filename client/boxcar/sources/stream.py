"""Many sources through one detector: readers → one line of frames → senders → the consumer."""

import asyncio
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from boxcar.results.detections import Detections
from boxcar.sources.finding import MAY_BE_LIVE, Sources, find_sources
from boxcar.sources.queues import Frame
from boxcar.sources.results import Result, SourceStats
from boxcar.sources.workers import Send, Workers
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
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        batch_size = whole("batch_size", batch_size, 1, math.inf)
        found = find_sources(sources)
        if max_in_flight is None:  # cameras' frames leave as they come, in small batches
            cameras = sum(source.kind in MAY_BE_LIVE for source in found)
            max_in_flight = min(16, max(4, cameras // 3))
        max_in_flight = whole("max_in_flight", max_in_flight, 1, MOST_IN_FLIGHT)
        self.stats = stats = {
            source.name: SourceStats(live=live and source.kind == "frames") for source in found
        }
        self._ready: deque[tuple[Frame, Detections]] = deque()
        self._workers = Workers(
            send, found, stats, batch_size=batch_size, max_in_flight=max_in_flight, on_stop=on_stop
        )
        self._stop = weakref.finalize(self, self._workers.stop)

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

    def _step(self) -> Result | Future[None] | None:
        """The next result, else a future to wait on before asking again. None at the end."""
        while self._stop.alive and not self._ready:
            found = self._workers.queues.pop()
            if isinstance(found, Future):
                return found
            if found is None:
                self.close()
                self._workers.raise_failures()
            self._ready.extend(found or ())
        if not self._stop.alive:
            return None
        frame, detections = self._ready.popleft()
        stats = self.stats[frame.source]
        stats.frames += 1
        stats.latency_s = time.monotonic() - frame.read_at
        return Result(frame.source, frame.number, frame.time_s, detections, frame.picture)
