"""One call's frames out as requests, several at a time, and their results back in order."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from boxcar._batches import Batch, plan
from boxcar._detections import Detections
from boxcar._errors import InvalidInputError
from boxcar._frames import File, as_frame
from boxcar._options import Options, Question
from boxcar._remote.replica import Replica
from boxcar._remote.retries import Retrier
from boxcar._remote.roster import Roster
from boxcar._wire import ModelInfo

BATCHES_AHEAD = 4
"""Full batches of one call, for each replica. More would only spend their time in its queue."""

Found = dict[int, Detections]
"""By position in the call."""


class Dispatcher:
    def __init__(self, roster: Roster, retrier: Retrier, *, shrink: bool, max_in_flight: int) -> None:
        self._roster = roster
        self._retrier = retrier
        self._shrink = shrink
        self._in_flight = threading.Semaphore(max_in_flight)
        self._senders = ThreadPoolExecutor(max_in_flight, "boxcar-request")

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

    def close(self) -> None:
        self._senders.shutdown(cancel_futures=True)

    def _send_all(self, batches: list[Batch], given: Sequence[Any], options: Options) -> Found:
        found: Found = {}
        sent: deque[tuple[int, Future[Found]]] = deque()
        window = BATCHES_AHEAD * self.info().max_batch * max(1, len(self._roster.live()))
        for batch in batches:
            while sum(count for count, _ in sent) >= window:
                found.update(sent.popleft()[1].result())
            sent.append((len(batch.frames), self._senders.submit(self._send, batch, given, options)))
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

        with self._in_flight:
            return self._retrier.call(work)


def _ask(replica: Replica, batch: Batch, given: Sequence[Any], question: Question, deadline: float) -> Found:
    try:
        payload, sizes_hw = batch.load()
        outputs = replica.infer(payload, question, deadline)
    except InvalidInputError as error:
        files = {position: frame for position, frame in batch.frames.items() if isinstance(frame, File)}
        for position, file in files.items():
            if len(files) == 1:
                raise InvalidInputError(f"{file.name}: {error}") from error
            _ask(
                replica, replace(batch, frames={position: file}), given, question, deadline
            )  # names the bad one
        raise
    return batch.detections(outputs, sizes_hw, given)
