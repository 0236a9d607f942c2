"""Frames in, and a future for each out. Every kind of call goes through here."""

import contextlib
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast

import numpy as np

from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.geometry import Region
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.transport.batches import Batch, Job, plan
from boxcar.transport.by_reference import Segments
from boxcar.transport.calls import Call
from boxcar.transport.frames import File, as_frame, snapshot
from boxcar.transport.hints import ShrinkHint
from boxcar.transport.link import time_left_s
from boxcar.transport.options import Options, Question, StandingQuestion
from boxcar.transport.replica import Replica
from boxcar.transport.retries import Retrier
from boxcar.transport.roster import Roster

CLOSED = "this client is closed"
BATCHES_AHEAD = 4
"""Full batches of one call, for each replica. More would only spend their time in its queue."""

Futures = list[Future[Detections]]
Regions = Sequence[Region | None]
"""One for each frame, in place of the call's `roi`."""


class _RefusedFrames(InvalidInputError):
    """At least one of a batch's frames cannot be used, as opposed to the call's options."""


class Scheduler:
    """No thread of its own ever waits for another, so one pool serves every call."""

    def __init__(
        self, roster: Roster, retrier: Retrier, segments: Segments, *, shrink: bool, max_in_flight: int
    ) -> None:
        self._roster = roster
        self._retrier = retrier
        self._segments = segments
        self._shrink = shrink
        self._max_in_flight = max_in_flight
        self._tickets: SimpleQueue[None] = SimpleQueue()  # a semaphore, at a tenth of `threading`'s cost
        self._hand_in(max_in_flight)
        self._threads = ThreadPoolExecutor(max_in_flight, "boxcar-request")
        self._closing = self._closed = False
        self._plain = StandingQuestion({})  # Most calls have no options.
        self.shrink_hint = ShrinkHint()
        self._disconnect = weakref.finalize(self, roster.close)  # also at exit, if never closed

    def info(self, call: Call | None = None) -> ModelInfo:
        live = self._roster.live()
        return live[0][1] if live else self._retrier.run(lambda _replica, info, _deadline: info, call)

    def check(self, options: Options) -> None:
        self._retrier.run(lambda _replica, info, _deadline: Question.of(options, info))

    def send(self, frames: Sequence[Any], call: Call, regions: Regions = ()) -> Futures:
        """For a caller that will wait. Its own thread sends a lone batch, which saves two hand-overs."""
        futures: Futures = [Future() for _ in frames]
        batches = self._plan(frames, regions, futures, call)
        if len(batches) == 1:
            self._send(batches.pop(), call)
        else:
            self._spread(batches, call, through_close=False)
        return futures

    def submit(self, frames: Sequence[Any], call: Call, regions: Regions = (), *, copy: bool) -> Futures:
        """Return without waiting for a server. With `copy`, host frames may be overwritten afterwards."""
        futures: Futures = [Future() for _ in frames]
        if (
            copy
            and all(isinstance(frame, np.ndarray) for frame in frames)
            and (info := self._info_by_reference())
        ):
            batches = self._plan(frames, regions, futures, call, info)
            for batch in batches:
                spare = self._segments.has_spare(batch.nbytes, self._max_in_flight)
                batch.stage(self._segments.borrow(batch.nbytes, wait_s=0) if spare else None)
            self._spread(batches, call, through_close=True)
        else:
            frames = list(map(snapshot, frames)) if copy else frames
            self._start(partial(self._plan_and_send, frames, regions, futures, call))
        return futures

    def close(self, wait_s: float, *, finish_submitted: bool) -> None:
        """Start no more requests, and give those in flight this long to end and free their memory."""
        if self._closing:
            return
        self._closing = True
        try:
            self._threads.shutdown(wait=finish_submitted)
            self._closed, deadline = True, time.monotonic() + wait_s
            with contextlib.suppress(Empty):
                for _ in range(self._max_in_flight):
                    self._tickets.get(timeout=time_left_s(deadline))
        finally:
            self._closed = True
            self._hand_in(self._max_in_flight)
            self._segments.close()
            self._disconnect()

    def _hand_in(self, tickets: int) -> None:
        for _ in range(tickets):
            self._tickets.put(None)

    def _info_by_reference(self) -> ModelInfo | None:
        return next((info for replica, info in self._roster.live() if replica.references.is_open), None)

    def _plan(
        self,
        frames: Sequence[Any],
        regions: Regions,
        futures: Futures,
        call: Call,
        info: ModelInfo | None = None,
    ) -> deque[Batch]:
        """A frame that is in no batch has failed already."""
        try:
            jobs, regions = [], regions or [cast(Region | None, call.options.get("roi"))] * len(frames)
            for position, (given, future) in enumerate(zip(frames, futures, strict=True)):
                try:
                    jobs.append(Job(as_frame(given, position), given, future, roi=regions[position]))
                except InvalidInputError as error:
                    if not call.skips_bad_frames:
                        raise
                    future.set_exception(error)
            info = info or self.info(call)
            return deque(plan(jobs, info, shrink=self._shrink, mix_sizes=bool(self._info_by_reference())))
        except Exception as error:
            _fail(futures, call, error)
            return deque()

    def _plan_and_send(self, frames: Sequence[Any], regions: Regions, futures: Futures, call: Call) -> None:
        if failure := call.failure or (BoxcarError(CLOSED) if self._closed else None):
            _fail(futures, call, failure)
            return
        batches = self._plan(frames, regions, futures, call)
        if len(batches) == 1:
            self._send(batches.pop(), call)
        else:
            self._spread(batches, call, through_close=True)

    def _spread(self, batches: deque[Batch], call: Call, *, through_close: bool) -> None:
        """Start as many lanes as keep every replica busy. Each sends one of the batches at a time."""
        lanes = len(batches)
        if lanes > BATCHES_AHEAD:
            frames_ahead = BATCHES_AHEAD * batches[0].info.max_batch * max(1, len(self._roster.live()))
            frames_each = sum(len(batch.jobs) for batch in batches) / lanes
            lanes = min(lanes, self._max_in_flight, round(frames_ahead / frames_each))
        for _ in range(lanes):
            self._start(partial(self._run_lane, batches, call, through_close))

    def _run_lane(self, batches: deque[Batch], call: Call, through_close: bool) -> None:
        """After each batch the lane goes to the back of the queue, so that a long call holds up no other."""
        while batch := _next_of(batches):
            if self._closing and not through_close:
                call.failure = call.failure or BoxcarError(CLOSED)
            self._send(batch, call)
            if (
                batches
                and not call.failure
                and self._queue(partial(self._run_lane, batches, call, through_close))
            ):
                return

    def _start(self, work: Callable[[], None]) -> None:
        if not self._queue(work):
            work()

    def _queue(self, work: Callable[[], None]) -> bool:
        try:
            self._threads.submit(work)
        except RuntimeError:  # the pool takes no work once it is closing, or the main thread has ended
            return False
        return True

    def _send(self, batch: Batch, call: Call) -> None:
        """Settle the future of every frame in the batch."""
        answered = False
        try:
            self._send_or_split(batch, call)
            answered = True
        except Exception as error:
            _fail([job.future for job in batch.jobs], call, error)
        finally:
            if batch.segment:
                (self._segments.put_back if answered else self._segments.drop)(batch.segment)

    def _send_or_split(self, batch: Batch, call: Call) -> None:
        """A refused batch is halved until the bad frame is alone, so that it costs only itself."""
        try:
            found = self._request(batch, call)
        except _RefusedFrames as refusal:
            if len(batch.jobs) > 1:
                for half in batch.halves():
                    self._send_or_split(half, call)
                return
            (job,) = batch.jobs
            error = InvalidInputError(
                f"{job.frame.name}: {refusal}" if isinstance(job.frame, File) else str(refusal)
            )
            if not call.skips_bad_frames:
                raise error from refusal.__cause__
            job.future.set_exception(error)
        else:
            for job, detections in found:
                if not call.options.get("tile"):
                    self.shrink_hint.consider(batch.info.canvas, job.size_hw, job.roi)
                job.future.set_result(detections)

    def _request(self, batch: Batch, call: Call) -> list[tuple[Job, Detections]]:
        if call.failure:
            raise BoxcarError("the call has failed")  # its frames get the first failure, not this
        self._tickets.get()
        try:
            if self._closed:
                raise BoxcarError(CLOSED)
            return self._retrier.run(partial(self._ask, batch, call.options), call)
        finally:
            self._tickets.put(None)

    def _ask(
        self, batch: Batch, options: Options, replica: Replica, info: ModelInfo, deadline: float
    ) -> list[tuple[Job, Detections]]:
        has_options = options or batch.roi
        question = Question.of({**options, "roi": batch.roi}, info) if has_options else self._plain.of(info)
        parts = [batch]
        if info is not batch.info:  # during a roll-out this replica's model may have other sizes and limits
            parts = plan(batch.jobs, info, shrink=self._shrink, mix_sizes=replica.references.is_open)
        found = []
        try:
            for part in parts:
                for answer in replica.infer(part.load(), question, deadline):
                    found += part.detections(answer)
        except InvalidInputError as error:
            raise _RefusedFrames(error) from error
        return found


def _fail(futures: Iterable[Future[Detections]], call: Call, error: BaseException) -> None:
    """The first failure is the whole call's, since those that follow are often its echo."""
    call.failure = call.failure or error
    for future in futures:
        if not future.done():
            future.set_exception(call.failure)


def _next_of(batches: deque[Batch]) -> Batch | None:
    with contextlib.suppress(IndexError):  # another lane may take the last one first
        return batches.popleft()
    return None
