"""One request of packets, from when it is read until all its frames have been through the detector."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boxcar.contract import packets, wire
from boxcar.contract.packets import Outcome, Report
from boxcar_server.arrays import Array
from boxcar_server.published import Tensor
from boxcar_server.runtime.slot import Work
from boxcar_server.steps.jobs import Job
from boxcar_server.steps.replies import Reply

Outputs = Mapping[str, Array]
Frames = list[tuple[Array, Array]]
"""Each frame's row of the table, and its pixels."""


class Exchange:
    """Its parcels are decoded side by side, and its frames may be spread over several batches."""

    def __init__(
        self,
        token: bytes,
        parcels: int,
        *,
        results: Sequence[Tensor],
        report: Callable[[Sequence[Outcome]], Report],
        on_end: Callable[[], None],
    ) -> None:
        self.token, self.answered_at = token, math.inf
        self._results, self._report = results, report
        self._on_end: Callable[[], None] | None = on_end
        self._outcomes = [Outcome()] * parcels
        self._decoded: list[Frames] = [[]] * parcels
        self._frames: Frames = []
        self._stream: Any = None
        self._parts: list[Outputs] = []
        self._awaited = parcels
        """First the parcels that are being decoded, and then the frames that have no detections."""
        self._replies: list[Reply] = []
        self._answer: Outputs | Exception | None = None
        self._lock = threading.Lock()

    def answer_to(self, reply: Reply) -> None:
        """Send the answer there, now or when it is ready."""
        with self._lock:
            if self._answer is None:
                self._replies.append(reply)
                return
        _send(reply, self._answer)

    def decoded(self, parcel: int, outcome: Outcome, frames: Frames) -> bool:
        """Take a parcel's frames. Return whether it was the last."""
        with self._lock:
            self._outcomes[parcel], self._decoded[parcel] = outcome, frames
            self._awaited -= 1
            return not self._awaited

    def line_up(self, stream: Any = None) -> bool:
        """Ready its frames, which `stream` writes, for `next_job`. With none, answer and return False."""
        self._frames, self._decoded = [frame for each in self._decoded for frame in each], []
        self._awaited, self._stream = len(self._frames), stream
        if not self._frames:
            self._finish()
        return bool(self._frames)

    @property
    def frames_left(self) -> int:
        """That no job has yet."""
        return len(self._frames)

    def next_job(self, most_frames: int) -> Job:
        rows, pixels = zip(*self._frames[:most_frames], strict=True)
        del self._frames[:most_frames]
        self._parts.append({})
        work = Work(len(rows), np.array(rows), pixels, stream=self._stream)
        return Job(Part(self, len(self._parts) - 1), work)

    def detected(self, part: int, outputs: Outputs) -> None:
        with self._lock:
            self._parts[part] = {name: array.copy() for name, array in outputs.items()}
            self._awaited -= len(outputs[wire.COUNT])
            is_last = not self._awaited
        if is_last:
            self._finish()

    def settle(self, answer: Outputs | Exception) -> None:
        """Only the first call counts."""
        with self._lock:
            on_end, self._on_end = self._on_end, None
            if on_end is None:
                return
            self._answer, replies, self._replies = answer, self._replies, []
            self.answered_at = time.monotonic()
        on_end()
        for reply in replies:
            _send(reply, answer)

    def _finish(self) -> None:
        report = np.frombuffer(packets.report_to_json(self._report(self._outcomes)), np.uint8)
        parts, self._parts = self._parts, []
        self.settle({**(parts[0] if len(parts) == 1 else self._joined(parts)), packets.REPORT: report})

    def _joined(self, parts: Sequence[Outputs]) -> Outputs:
        """With no frame there is one empty row, since Triton mishandles tensors of no size."""
        frames = max(1, sum(len(part[wire.COUNT]) for part in parts))
        rows = max((part[wire.SCORES].shape[1] for part in parts), default=1)
        joined = {}
        for tensor in self._results:
            shape = (frames, *(rows if size < 0 else size for size in tensor.shape))
            joined[tensor.name], start = np.zeros(shape, tensor.dtype), 0
            for array in (part[tensor.name] for part in parts):
                joined[tensor.name][start : start + len(array), : array.shape[1]] = array
                start += len(array)
        return joined


class Part:
    """Stands in for the reply of the frames that share a batch."""

    def __init__(self, exchange: Exchange, index: int) -> None:
        self._exchange, self._index = exchange, index

    def send(self, outputs: Outputs) -> None:
        self._exchange.detected(self._index, outputs)

    def fail(self, error: Exception) -> None:
        self._exchange.settle(error)


def _send(reply: Reply, answer: Outputs | Exception) -> None:
    if isinstance(answer, Exception):
        reply.fail(answer)
    else:
        reply.send(answer)
