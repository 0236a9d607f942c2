"""One connection's packets on their way to the server, and its results on their way back into order."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from boxcar.contract.packets import Coding
from boxcar.contract.pictures import Picture
from boxcar.sources.coded.runs import Coded, Run, Tally
from boxcar.sources.feeds import Frame
from boxcar.sources.queues import Found, Inlet, Stopped
from boxcar.transport.decoders import Refused

if TYPE_CHECKING:
    from boxcar.sources.coded.courier import Courier
    from boxcar.sources.video import Video

SHORTEST_RUN = 16
"""In packets. A shorter one would spend its time on the round trip."""
FRAMES_AHEAD, FEWEST_AHEAD, BYTES_AHEAD = 2048, 128, 256 << 20
"""How far all of a stream's files together are read ahead of the consumer, and each one at least."""
MOST_WAITING = 3
"""A camera's results that may wait for the consumer. Later frames are decoded but not looked at."""
_POLL_S = 0.005


class Outlet:
    """The reader calls `frames` and `put`. All else is for the courier, under its lock."""

    def __init__(self, courier: "Courier", inlet: Inlet, video: "Video", coding: Coding) -> None:
        self.coding, self.live = coding, video.live
        self.region = inlet.feed.treatment.roi
        self.runs: deque[Run] = deque()
        self.refusal: Refused | None = None
        self.closed = False
        self._courier, self._inlet, self._video, self._stats = courier, inlet, video, inlet.feed.stats
        self._pending: deque[Coded] = deque()
        """The wanted frames, as they are shown, until their results have been delivered."""
        self._unsent = Tally()
        self._current: Coded | None = None

    def frames(self) -> Iterator[tuple[float, Callable[[], Picture]]]:
        """Yield what `Video.frames` would. The last step waits until every result has been delivered."""
        from boxcar.sources.coded.ordering import Ordering
        from boxcar.sources.video import Clock

        clock = Clock(self._video)
        is_whole_file = self._inlet.feed.source.kind == "video" and self._video.frames_expected
        turn = self._courier.reading if is_whole_file else None
        for position, coded in enumerate(Ordering(self._video, self.coding).frames(self._add, turn)):
            self._wait_until(self._has_room)
            coded.position, self._current = position, coded
            yield clock.time_of(coded.tick), lambda coded=coded: coded.picture  # type: ignore[misc]
            with self._courier.lock:
                coded.decided = True
                self._courier.schedule(self, self.runs[-1])
        with self._courier.lock:
            self._end_run()
        self._wait_until(lambda: not self._pending)

    def put(self, frame: Frame) -> None:
        """Ask for the detections of the frame that `frames` has just yielded."""
        assert self._current is not None
        with self._courier.lock:
            self._current.frame, self._current.awaited = frame, True
            self._pending.append(self._current)

    def close(self) -> int | None:
        """Give up what is under way. For a file, return the number of the first frame with no result."""
        with self._courier.lock:
            self._courier.withdraw(self)
            pending, self._pending = self._pending, deque()
        if self.live:
            self._stats.dropped += len(pending)
            return None
        self._stats.read -= len(pending)
        return pending[0].frame.number if pending and pending[0].frame else None

    @property
    def room(self) -> int:
        """For how many more results of a camera."""
        return MOST_WAITING - (self._unfinished() - len(self._pending))

    def deliver(self, *, damaged: bool = False) -> None:
        """Pass on the results whose turn has come."""
        found: Found = []
        while self._pending and not self._pending[0].awaited:
            coded = self._pending.popleft()
            if coded.frame and coded.detections is not None:
                found.append((self._inlet.feed, coded.frame, coded.detections))
            elif self.live:
                self._stats.dropped += 1
            else:
                self._stats.skipped, damaged = self._stats.skipped + 1, True
        self._video.damaged |= damaged
        if found:
            self._inlet.deliver(found)

    def _add(self, coded: Coded) -> None:
        with self._courier.lock:
            may_split = coded.is_idr and coded.is_key and not self.live
            if not self.runs or (may_split and self.runs[-1].length >= SHORTEST_RUN):
                self._end_run()
                self.runs.append(Run(self._unsent, live=self.live))
            self.runs[-1].add(coded)
            if self.live and coded.is_key:
                self.deliver()  # The run may have given up frames.

    def _end_run(self) -> None:
        if self.runs:
            self.runs[-1].ended = True
            self._courier.schedule(self, self.runs[-1])

    def _has_room(self) -> bool:
        """A file is read some way ahead, since a decoder holds frames back until it has later packets."""
        if self.live:
            return True
        files, ahead = max(1, self._courier.files), self._unfinished()
        if self._unsent.packets > FEWEST_AHEAD and self._unsent.nbytes * files >= BYTES_AHEAD:
            return False
        return ahead < FEWEST_AHEAD or ahead * files < FRAMES_AHEAD

    def _unfinished(self) -> int:
        stats = self._stats
        return stats.read - stats.frames - stats.dropped - stats.skipped

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not (self.refusal or self._inlet.stopped.is_set() or condition()):
            self._inlet.stopped.wait(_POLL_S)
        if self._inlet.stopped.is_set():
            raise Stopped
        if self.refusal:
            raise self.refusal
