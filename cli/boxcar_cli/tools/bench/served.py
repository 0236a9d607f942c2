"""A served detector over a grid of request sizes and concurrencies."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from boxcar import InvalidInputError
from boxcar.transport.replica import Transport
from boxcar_cli.tools.bench.counters import ServerTimes, read_counters, server_times
from boxcar_cli.tools.bench.load import Load, LoadGenerator, Rate, boxcar_client
from boxcar_cli.tools.bench.photos import Form, Photos

CONCURRENCIES = (1, 4, 16)
_SLOW_REQUEST_S = 120

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grid:
    batches: Sequence[int]
    """When empty, 1 and the detector's max batch."""
    concurrencies: Sequence[int]
    """When empty, those of `CONCURRENCIES` until a request takes a quarter of `seconds`."""
    seconds: float
    processes: int
    transport: Transport = "auto"
    encoded: bool = False

    def batches_for(self, max_batch: int) -> list[int]:
        if self.batches and max(self.batches) > max_batch:
            raise InvalidInputError(
                f"--batch {max(self.batches)} is over the detector's max batch of {max_batch}: "
                "ask for less, or build it with a larger --max-batch"
            )
        return sorted(set(self.batches or (1, max_batch)))

    @property
    def form(self) -> Form:
        if self.encoded:
            return "files"
        return "gpu" if self.transport == "cuda_shm" else "pixels"


@dataclass(frozen=True)
class Target:
    url: str
    name: str
    max_batch: int
    metrics_url: str | None


@dataclass(frozen=True)
class Point:
    batch: int
    concurrency: int
    rate: Rate
    server: ServerTimes | None


def measure_grid(target: Target, grid: Grid, photos: Photos) -> Iterator[Point]:
    batches = grid.batches_for(target.max_batch)
    concurrencies = sorted({*grid.concurrencies}) or CONCURRENCIES
    processes = min(grid.processes, max(concurrencies))
    with contextlib.closing(LoadGenerator(photos, processes=processes)) as generator:
        for batch in batches:
            for concurrency in concurrencies:
                log.info("measuring batch %d at concurrency %d", batch, concurrency)
                point = _measure(generator, target, grid, batch, concurrency)
                yield point
                if not grid.concurrencies and point.rate.p50_ms / 1000 > grid.seconds / 4:
                    break


def _measure(generator: LoadGenerator, target: Target, grid: Grid, batch: int, concurrency: int) -> Point:
    connect = functools.partial(
        boxcar_client,
        target.url,
        name=target.name,
        transport=grid.transport,
        max_in_flight=concurrency,
        timeout_s=_SLOW_REQUEST_S,
    )
    load = Load(connect, batch, concurrency, grid.form)
    if not target.metrics_url:
        return Point(batch, concurrency, generator.measure(load, seconds=grid.seconds), None)
    before = read_counters(target.metrics_url)
    rate = generator.measure(load, seconds=grid.seconds)
    spent = read_counters(target.metrics_url, after_load=True) - before
    return Point(batch, concurrency, rate, server_times(spent, target.name))
