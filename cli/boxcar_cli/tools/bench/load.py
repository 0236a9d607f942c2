"""Closed-loop load from several processes, since one interpreter cannot saturate a GPU."""

import contextlib
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from boxcar import BoxcarError, Client
from boxcar_cli.tools.bench.photos import Form, Photos, batches_of

WARM_UP_S = 0.2

Send = Callable[[list[Any]], object]
Span = tuple[float, float]
"""Start and end in `time.monotonic`, which all of a machine's processes share."""


@dataclass(frozen=True)
class Load:
    connect: Callable[[], contextlib.AbstractContextManager[Send]]
    """Pickled, and called once in each process. Its threads share the function that it gives."""
    batch: int
    concurrency: int
    """Requests in flight. Each is followed by the next as soon as it is answered."""
    form: Form = "pixels"
    processes: int | None = None
    """The most to use."""
    size_wh: tuple[int, int] | None = None
    """To which the pixels are scaled first."""


@dataclass(frozen=True)
class Rate:
    frames_per_s: float
    p50_ms: float
    p99_ms: float
    requests: int


@contextlib.contextmanager
def boxcar_client(url: str, **client_options: Any) -> Iterator[Send]:
    with Client(url, **client_options) as client:
        yield client.detect_batch


def rate_of(requests: Sequence[Span], window: Span, *, batch: int) -> Rate:
    """A request that crosses an edge of the window counts for the part of it that lies inside."""
    spans = np.array(requests)
    inside_s, latencies_s = np.diff(spans.clip(*window))[:, 0], np.diff(spans)[:, 0]
    seen = inside_s > 0
    frames = batch * float((inside_s[seen] / latencies_s[seen]).sum())
    p50_ms, p99_ms = np.percentile(latencies_s[seen] * 1000, [50, 99]).tolist()
    return Rate(frames / (window[1] - window[0]), p50_ms, p99_ms, int(seen.sum()))


class LoadGenerator:
    """Its processes live from one measurement to the next, until it is closed."""

    def __init__(self, photos: Photos, *, processes: int) -> None:
        context = multiprocessing.get_context("spawn")  # neither gRPC nor CUDA survives a fork
        self._pipes, self.processes = [], []
        for _ in range(processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self.processes.append(process)
        _ask(self._pipes, [photos] * processes)

    def measure(self, load: Load, *, seconds: float) -> Rate:
        """The window opens once every sender has had an answer, and the load has run a little longer."""
        pipes = self._pipes[: min(load.concurrency, load.processes or load.concurrency)]
        shares = [(load, range(index, load.concurrency, len(pipes))) for index in range(len(pipes))]
        running = all(_ask(pipes, shares))
        time.sleep(WARM_UP_S * running)
        opened = time.monotonic()
        time.sleep(seconds * running)
        window = opened, time.monotonic()
        outcomes = _ask(pipes, ["stop"] * len(pipes))
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return rate_of([span for spans in outcomes for span in spans], window, batch=load.batch)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + 5  # time to give their shared memory back to the server
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()


def _ask(pipes: Sequence[Connection], messages: Sequence[object]) -> list[Any]:
    try:
        for pipe, message in zip(pipes, messages, strict=True):
            pipe.send(message)
        return [pipe.recv() for pipe in pipes]
    except (EOFError, ConnectionError) as error:
        raise BoxcarError("a load process died; if memory ran out, lower the concurrency") from error


def _work(pipe: Connection) -> None:
    """For each load: say whether it runs, wait for the word to stop, and send the spans or the error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us, by closing the pipe
    with contextlib.suppress(EOFError, ConnectionError):
        photos = pipe.recv()
        pipe.send("ready")
        while True:
            load, senders = pipe.recv()
            pipe.send(_outcome(pipe, photos, load, senders))


def _outcome(pipe: Connection, photos: Photos, load: Load, senders: range) -> list[Span] | Exception:
    told, photos = False, photos.resized(load.size_wh) if load.size_wh else photos
    try:
        with load.connect() as send, _sending(send, photos.as_form(load.form), load.batch, senders) as spans:
            told = True
            pipe.send(True)
            pipe.recv()
    except Exception as error:
        if not told:
            pipe.send(False)
            pipe.recv()
        # Not every library's errors can be pickled.
        return error if isinstance(error, BoxcarError) else BoxcarError(f"a load process failed: {error!r}")
    return spans


@contextlib.contextmanager
def _sending(send: Send, frames: Sequence[Any], batch: int, senders: range) -> Iterator[list[Span]]:
    """The block begins once each sender has had an answer. None pauses for it, so queues are full by then."""
    spans: list[Span] = []
    stop, answered = threading.Event(), threading.Semaphore(0)

    def keep_sending(batches: Iterator[list[Any]]) -> None:
        """Its spans leave no gap until after the stop, so even the shortest window lies in one."""
        try:
            send(next(batches))
            started, stopping = time.monotonic(), False
        finally:
            answered.release()
        while not stopping:
            send(next(batches))
            stopping, ended = stop.is_set(), time.monotonic()
            spans.append((started, ended))
            started = ended

    with ThreadPoolExecutor(len(senders)) as threads:
        loops = [threads.submit(keep_sending, batches_of(frames, batch, first=at * batch)) for at in senders]
        try:
            for _ in loops:
                answered.acquire()
            yield spans
        finally:
            stop.set()
    for loop in loops:
        loop.result()
