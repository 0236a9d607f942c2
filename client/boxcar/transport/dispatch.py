"""One call's frames out as requests, several at a time, and their results back in order."""

import contextlib
import time
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.transport.batches import Batch, plan
from boxcar.transport.frames import File, as_frame
from boxcar.transport.link import time_left_s
from boxcar.transport.options import Options, Question
from boxcar.transport.replica import Replica
from boxcar.transport.retries import Retrier
from boxcar.transport.roster import Roster

CLOSED = "this client is closed"
BATCHES_AHEAD = 4
"""Full batches of one call, for each replica. More would only spend their time in its queue."""

Found = dict[int, Detections]
"""By position in the call."""


class Dispatcher:
    def __init__(self, roster: Roster, retrier: Retrier, *, shrink: bool, max_in_flight: int) -> None:
        self._roster = roster
        self._retrier = retrier
        self._shrink = shrink
        self._max_in_flight = max_in_flight
        self._tickets: SimpleQueue[None] = SimpleQueue()  # a semaphore, at a tenth of `threading`'s cost
        self._hand_in(max_in_flight)
        self._senders = ThreadPoolExecutor(max_in_flight, "boxcar-request")
        self._closed = False
        self._disconnect = weakref.finalize(self, roster.close)  # also at exit, if never closed

    def info(self) -> ModelInfo:
        live = self._roster.live()
        return live[0][1] if live else self._retrier.call(lambda _replica, info, _deadline: info)

    def check(self, options: Options) -> None:
        self._retrier.call(lambda _replica, info, _deadline: Question.of(options, info))

    def detect(self, given: Sequence[Any], options: Options) -> list[Detections]:
        frames = [(position, as_frame(frame, position)) for position, frame in enumerate(given)]
        batches = list(plan(frames, self.info(), shrink=self._shrink))
        if len(batches) == 1:  # handing it to another thread would only add to its latency
            found = self._send(batches[0], given, options)
        else:
            found = self._send_all(batches, given, options)
        return [found[position] for position in range(len(given))]

    def close(self, wait_s: float) -> None:
        """Start no more requests, and give those in flight this long to end and free their regions."""
        if self._closed:
            return
        self._closed, deadline = True, time.monotonic() + wait_s
        self._senders.shutdown(wait=False)
        try:
            with contextlib.suppress(Empty):
                for _ in range(self._max_in_flight):
                    self._tickets.get(timeout=time_left_s(deadline))
        finally:
            self._hand_in(self._max_in_flight)
            self._disconnect()

    def _hand_in(self, tickets: int) -> None:
        for _ in range(tickets):
            self._tickets.put(None)

    def _send_all(self, batches: list[Batch], given: Sequence[Any], options: Options) -> Found:
        found: Found = {}
        sent: deque[tuple[int, Future[Found]]] = deque()
        window = BATCHES_AHEAD * self.info().max_batch * max(1, len(self._roster.live()))
        for batch in batches:
            while sum(count for count, _ in sent) >= window:
                found.update(sent.popleft()[1].result())
            try:
                sent.append((len(batch.frames), self._senders.submit(self._send, batch, given, options)))
            except RuntimeError:  # executors take no work once the main thread has ended
                found.update(self._send(batch, given, options))
        for _, future in sent:
            found.update(future.result())
        return found

    def _send(self, batch: Batch, given: Sequence[Any], options: Options) -> Found:
        def work(replica: Replica, info: ModelInfo, deadline: float) -> Found:
            question = Question.of(options, info)
            # During a roll-out this replica's model may have another size, or other limits.
            parts = [batch] if info is batch.info else plan(batch.frames.items(), info, shrink=self._shrink)
            found: Found = {}
            for part in parts:
                found.update(_ask(replica, part, given, question, deadline))
            return found

        self._tickets.get()
        try:
            if self._closed:
                raise BoxcarError(CLOSED)
            return self._retrier.call(work)
        finally:
            self._tickets.put(None)


def _ask(replica: Replica, batch: Batch, given: Sequence[Any], question: Question, deadline: float) -> Found:
    try:
        payload, sizes_hw = batch.load()
        outputs = replica.infer(payload, question, deadline)
    except InvalidInputError as error:
        files = {position: frame for position, frame in batch.frames.items() if isinstance(frame, File)}
        for position, file in files.items():
            if len(files) == 1:
                raise InvalidInputError(f"{file.name}: {error}") from error
            alone = replace(batch, frames={position: file})
            _ask(replica, alone, given, question, deadline)  # names the bad one
        raise
    return batch.detections(outputs, sizes_hw, given)
