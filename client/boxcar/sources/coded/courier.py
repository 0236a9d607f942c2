"""The senders of a stream's packets. Each request carries what several cameras have for one process."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from boxcar.contract import errors, packets
from boxcar.contract.packets import Coding, Ending, Outcome, Parcel
from boxcar.results.detections import Detections, unpack
from boxcar.sources.coded.outlet import Outlet
from boxcar.sources.coded.runs import FILE_PACKETS, LIVE_PACKETS, MOST_BYTES, Run
from boxcar.sources.queues import Inlet, Stopped
from boxcar.transport.decoders import PacketRoute, Place, Refused, RemoteDecoder

if TYPE_CHECKING:
    from boxcar.sources.video import Video

LINGER_S, CAMERAS_A_REQUEST = 0.012, 8
"""A process gets a request no more often than this, unless so many cameras are waiting."""
HARDWARE_RUNS, SOFTWARE_RUNS = 10, 2
"""Runs of files that are decoded at once. One decoder keeps only one of a GPU's engines busy."""
FILE_TRIP_S, TRIP_BESIDE_CAMERAS_S = 1.0, 0.05
"""A file's parcels are sized to be answered in this time, since a camera's frame waits behind them."""
OPENING_FRAMES = 70
"""A GPU's decoder takes as long to open as to decode this many, and a process opens one at a time."""
MOST_SENDERS, MOST_LOSSES, SETTLED_AFTER, FAREWELL_S = 32, 6, 8, 0.5
_LOST = errors.UnavailableError, errors.ModelNotFoundError, errors.DeadlineExceededError

log = logging.getLogger("boxcar")


class _Load(NamedTuple):
    outlet: Outlet
    run: Run
    parcel: Parcel


class Courier:
    def __init__(self, route: PacketRoute, start: Callable[[Callable[[], None]], None]) -> None:
        """`start` runs a function on a new thread of the stream."""
        self.route, self._start = route, start
        self.lock = threading.RLock()  # The garbage collector may call `stop` on a thread that holds it.
        self.reading = threading.Lock()
        """Local files take turns at it."""
        self.files = 0
        self._work = threading.Condition(self.lock)
        self._outlets: dict[Outlet, None] = {}
        self._alone: dict[Run, Outlet] = {}
        """Runs that wait for a sender of their own: those of files, and any that has no decoder."""
        self._cameras: defaultdict[Place, dict[Run, Outlet]] = defaultdict(dict)
        self._sent_at: dict[Place, float] = {}
        self._spare: list[RemoteDecoder] = []
        self._unwanted: list[RemoteDecoder] = []
        self._senders = self._idle = self._file_runs = 0
        self._most_file_runs, self._file_frames = SOFTWARE_RUNS, 0.0
        self._stopped = False

    @property
    def _has_cameras(self) -> bool:
        return len(self._outlets) > self.files

    def outlet_for(self, inlet: Inlet, video: "Video") -> Outlet | None:
        """Return None if the video is better decoded here. It has then lost none of its packets."""
        from boxcar.sources.coded.ordering import Unsuitable, opening_of

        try:
            if not (places := self.route.survey()):
                return None
            opening = opening_of(video)
        except Unsuitable as reason:
            log.debug("%s travels as pixels: %s", inlet.feed.source.name, reason)
            return None
        except errors.BoxcarError:
            if inlet.stopped.is_set():
                raise Stopped from None
            raise
        pixels = opening.pixels * (video.frames_expected or math.inf)
        if not ((opening.suits_hardware or self.route.insists) and self.route.pays_off(pixels)):
            return None
        with self.lock:
            self._file_frames += 0 if video.live else video.frames_expected or math.inf
            self._most_file_runs = (
                runs_at_once(self._file_frames) if places[0].report.hardware else SOFTWARE_RUNS
            )
            self._outlets[outlet := Outlet(self, inlet, video, opening.coding)] = None
            self.files += not outlet.live
        return outlet

    def schedule(self, outlet: Outlet, run: Run) -> None:
        """Have the run sent, if it has something to send."""
        if (
            run.queued
            or outlet.closed
            or outlet.refusal
            or not run.is_ready()
            or not self._admit(outlet, run)
        ):
            return
        run.queued = True
        if run.live and run.decoder:
            waiting = self._cameras[run.decoder.place]
            waiting[run] = outlet
            if len(waiting) not in (1, CAMERAS_A_REQUEST):  # A sender is waiting for the others.
                return
        else:
            self._alone[run] = outlet
        self._wake()

    def withdraw(self, outlet: Outlet) -> None:
        if outlet.closed:
            return
        outlet.closed = True
        del self._outlets[outlet]
        self.files -= not outlet.live
        for run in list(outlet.runs):
            waiting = self._cameras[run.decoder.place] if run.live and run.decoder else self._alone
            if waiting.pop(run, None) or not run.queued:  # A sender retires the one that it has.
                self._retire(outlet, run)

    def stop(self) -> None:
        """Close the decoders that no sender is using. The server would keep them for some time."""
        with self.lock:
            self._stopped = True
            for outlet in list(self._outlets):
                self.withdraw(outlet)
            unwanted, self._unwanted, self._spare = self._unwanted + self._spare, [], []
            self._work.notify_all()
        self._close(unwanted)

    def _admit(self, outlet: Outlet, run: Run) -> bool:
        """A file always has one decoder. It gets more only where no camera needs them."""
        if not (run.live or run.admitted):
            if run is not outlet.runs[0] and (self._has_cameras or self._file_runs >= self._most_file_runs):
                return False
            run.admitted, run.decoder = True, self._spare.pop() if self._spare else None
            self._file_runs += 1
        return True

    def _retire(self, outlet: Outlet, run: Run) -> None:
        """A file's decoder serves the next run, since opening one is slow."""
        outlet.runs.remove(run)
        if run.decoder:
            is_reusable = run.flushed and not (run.live or self._stopped)
            (self._spare if is_reusable else self._unwanted).append(run.decoder)
        if run.admitted:
            self._file_runs -= 1
            for other in (each for each in self._outlets if not each.live):
                for waiting in itertools.islice(other.runs, self._most_file_runs):
                    self.schedule(other, waiting)
        if self._unwanted:
            self._wake()

    def _wake(self) -> None:
        if self._idle:
            self._work.notify()
        elif self._senders < MOST_SENDERS and not self._stopped:
            self._senders, self._idle = self._senders + 1, self._idle + 1
            self._start(self._serve)

    def _serve(self) -> None:
        while True:
            try:
                self._next_job()()
            finally:
                with self.lock:
                    self._idle += 1

    def _next_job(self) -> Callable[[], None]:
        with self.lock:
            while isinstance(job := self._find_job(), float):
                self._work.wait(None if job == math.inf else job)
            self._idle -= 1
            if self._unwanted or self._alone or any(self._cameras.values()):
                self._wake()
            return job

    def _find_job(self) -> Callable[[], None] | float:
        """Return a job, or else the time until there will be one."""
        if self._unwanted:
            unwanted, self._unwanted = self._unwanted, []
            return lambda: self._close(unwanted)
        if self._stopped:
            raise Stopped
        now, wait_s = time.monotonic(), math.inf
        for place, waiting in self._cameras.items():
            left_s = self._sent_at.get(place, 0) + LINGER_S - now
            if waiting and (left_s <= 0 or len(waiting) >= CAMERAS_A_REQUEST):
                self._sent_at[place], loads = now, self._fill(waiting)
                return lambda: self._send(place, loads)
            wait_s = min(wait_s, left_s) if waiting else wait_s
        if self._alone:
            outlet = self._alone.pop(run := next(iter(self._alone)))
            if decoder := run.decoder:
                loads = [_load(outlet, run)]
                return lambda: self._send(decoder.place, loads)
            return lambda: self._open(outlet, run)
        return wait_s

    def _fill(self, waiting: dict[Run, Outlet]) -> list[_Load]:
        loads: list[_Load] = []
        count = nbytes = 0
        while waiting and len(loads) < CAMERAS_A_REQUEST:
            outlet = waiting.pop(run := next(iter(waiting)))
            if run.stale:
                self._lose(outlet, run, is_open=True)
                continue
            loads.append(load := _load(outlet, run))
            count += max(1, len(load.parcel.packets))
            nbytes += sum(len(packet.data) for packet in load.parcel.packets)
            if count + LIVE_PACKETS > packets.MOST_PACKETS or nbytes > MOST_BYTES // 2:
                break
        return loads

    def _open(self, outlet: Outlet, run: Run) -> None:
        time.sleep(0.05 * (2**run.losses - 1))
        try:
            run.decoder = self.route.open()
        except Refused as refusal:
            outlet.refusal = refusal
        with self.lock:
            self._carry_on(outlet, run)

    def _send(self, place: Place, loads: list[_Load]) -> None:
        if not loads:
            return
        sent_at = time.monotonic()
        try:
            report, outputs, info = self.route.ship(place, [load.parcel for load in loads])
        except _LOST as error:
            self.route.distrust(place)
            outcomes, found = [Outcome(problem="gone", message=str(error))] * len(loads), []
        else:
            outcomes = list(report.outcomes)
            sizes_hw = [(height, width) for outcome in outcomes for _, height, width in outcome.frames]
            found = unpack(outputs, info, sizes_hw) if sizes_hw else []
            for load, outcome in zip(loads, outcomes, strict=True):
                if outcome.frames:
                    _, height, width = outcome.frames[0]
                    self.route.shrink_hint.consider(info.canvas, (height, width), load.outlet.region)
        with self.lock:
            if found and not (run := loads[0].run).live:
                self._fit_parcels(run, time.monotonic() - sent_at)
            rows = iter(found)
            for load, outcome in zip(loads, outcomes, strict=True):
                self._settle(place, load, outcome, list(itertools.islice(rows, len(outcome.frames))))

    def _fit_parcels(self, run: Run, trip_s: float) -> None:
        """However many files there are, they leave the server room for other callers' packets."""
        assert run.decoder is not None
        aim_s = TRIP_BESIDE_CAMERAS_S if self._has_cameras else FILE_TRIP_S
        most = FILE_PACKETS * min(1, HARDWARE_RUNS / self._file_runs)
        growth = aim_s / max(trip_s, aim_s / 2)
        run.decoder.file_frames = max(1, min(run.decoder.file_frames * growth, most))

    def _settle(self, place: Place, load: _Load, outcome: Outcome, found: list[Detections]) -> None:
        outlet, run, parcel = load
        if outcome.problem:
            if outcome.problem == "full":
                self.route.mark_full(place, outcome.message)
            else:
                run.losses += 1
            if outcome.problem == "invalid" or run.losses > MOST_LOSSES:
                outlet.refusal = Refused(outcome.message)
            self._lose(outlet, run, is_open=False)
            return
        for (position, *_), detections in zip(outcome.frames, found, strict=True):
            run.answer(position, detections)
        for position in outcome.lost:
            run.answer(position, None)
        run.forget_answered()
        run.losses *= parcel.sequence < SETTLED_AFTER
        outlet.deliver(damaged=outcome.damaged)
        self._carry_on(outlet, run)

    def _lose(self, outlet: Outlet, run: Run, *, is_open: bool) -> None:
        assert run.decoder is not None
        if is_open:
            self._unwanted.append(run.decoder)
        else:
            self.route.forget(run.decoder)
        run.restart()
        self._carry_on(outlet, run)

    def _carry_on(self, outlet: Outlet, run: Run) -> None:
        run.queued = False
        if outlet.closed or run.flushed:
            self._retire(outlet, run)
        else:
            self.schedule(outlet, run)

    def _close(self, decoders: list[RemoteDecoder]) -> None:
        """A server that cannot be told closes them by itself."""
        by_place = defaultdict(list)
        for decoder in decoders:
            self.route.forget(decoder)
            if decoder.sequence:
                farewell = Parcel(decoder.token, decoder.sequence, Coding(False, 0, 0), ending=Ending.CLOSE)
                by_place[decoder.place].append(farewell)
        for place, parcels in by_place.items():
            with contextlib.suppress(errors.BoxcarError):
                for start in range(0, len(parcels), packets.MOST_PACKETS):
                    self.route.ship(place, parcels[start : start + packets.MOST_PACKETS], FAREWELL_S)


def runs_at_once(frames: float) -> int:
    """The number of a GPU's decoders at which opening and decoding together take the least time."""
    return max(1, round(min(HARDWARE_RUNS, math.sqrt(frames / OPENING_FRAMES))))


def _load(outlet: Outlet, run: Run) -> _Load:
    decoder = run.decoder
    assert decoder is not None
    taken = run.take(outlet.room if run.live else int(decoder.file_frames))
    ending = Ending.FLUSH if run.flushed else Ending.NONE
    parcel = Parcel(
        decoder.token, decoder.sequence, outlet.coding, taken, ending, outlet.region or (0, 0, 0, 0)
    )
    decoder.sequence += 1
    return _Load(outlet, run, parcel)
