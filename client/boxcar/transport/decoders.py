"""The decoders that a stream has on its servers: where a new one goes, and requests to them."""

import math
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from boxcar.contract import errors, packets
from boxcar.contract.packets import Parcel, Report, Shipment
from boxcar.contract.wire import ModelInfo
from boxcar.transport.calls import Call
from boxcar.transport.hints import ShrinkHint
from boxcar.transport.link import Outputs
from boxcar.transport.options import Question, StandingQuestion
from boxcar.transport.replica import Replica
from boxcar.transport.retries import Retrier, attempt

SURVEY_EVERY_S, FULL_FOR_S, RESEND_AFTER_S = 10.0, 2.0, 0.05
COLD = 16
"""A process that has yet to load its engine counts as holding this many decoders."""
WORTH_DECODERS, WORTH_A_WARM_UP, WORTH_TWO_PROCESSES = 1e9, 4e9, 1e10
"""Pixels of video files, of which a client decodes about 1e9 a second.

Decoders take a second to open, and a cold process some more to load its engine. One process drives
about half of a large GPU's decoders.
"""


class Refused(Exception):
    """No server will decode this source. Its message says why."""


@dataclass(eq=False)
class Place:
    """One process of one replica."""

    replica: Replica
    process: int
    report: Report
    ours: int = 0
    """The decoders that this stream has there."""
    others: int = 0
    full_until: float = 0.0
    why_full: str = ""


@dataclass(eq=False)
class RemoteDecoder:
    place: Place
    token: bytes = field(default_factory=lambda: os.urandom(packets.TOKEN_BYTES))
    sequence: int = 0
    file_frames: float = 4
    """How many frames its next parcel may ask for, if that is a file's."""


class PacketRoute:
    def __init__(
        self, retrier: Retrier, call: Call, shrink_hint: ShrinkHint, *, insists: bool, timeout_s: float
    ) -> None:
        self.insists, self.shrink_hint = insists, shrink_hint
        self.share = 0, 1
        """Which of how many processes of the client this is. Each keeps to its own of the server's."""
        self._retrier, self._call, self._timeout_s = retrier, call, timeout_s
        self._places: dict[Replica, tuple[float, list[Place]]] = {}
        self._question = StandingQuestion(call.options)
        self._file_pixels = 0.0
        self._lock = threading.Lock()

    def survey(self) -> list[Place]:
        """Return the processes of a replica that this stream would use. There may be none."""
        places = self._retrier.run(self._places_of, self._call)
        if self.insists and not places:
            raise errors.InvalidInputError(
                'transport="packets" needs a fused detector under a recent `boxcar serve`; try "auto"'
            )
        return [place for place in places if self.insists or place.report.hardware]

    def pays_off(self, pixels: float) -> bool:
        """Whether a video with so many pixels in all its frames, or endlessly many, should go this way."""
        places = self.survey()
        self._file_pixels += pixels if math.isfinite(pixels) else 0
        least = WORTH_DECODERS if any(place.report.warm for place in places) else WORTH_A_WARM_UP
        return bool(places) and (self.insists or max(pixels, self._file_pixels) >= least)

    def open(self) -> RemoteDecoder:
        """Choose a place for a decoder: the next replica that has room, and its least busy process."""
        tried: set[Replica] = set()
        reason = "the server takes no packets"
        while not tried.issuperset(self._retrier.live_replicas()) or not tried:
            replica, places = self._retrier.run(lambda *live: (live[0], self._places_of(*live)), self._call)
            tried.add(replica)
            with self._lock:
                if roomy := [place for place in places if place.full_until < time.monotonic()]:
                    place = min(roomy, key=lambda place: self._load(place, len(places)))
                    place.ours += 1
                    return RemoteDecoder(place)
            reason = places[0].why_full if places else reason
        raise Refused(reason)

    def forget(self, decoder: RemoteDecoder) -> None:
        with self._lock:
            decoder.place.ours -= 1

    def ship(
        self, place: Place, parcels: Sequence[Parcel], timeout_s: float | None = None
    ) -> tuple[Report, Outputs, ModelInfo]:
        if (info := place.replica.info) is None:
            raise errors.UnavailableError(f"{place.replica.url} is unavailable")
        question, shipment = self._question.of(info), Shipment(os.urandom(packets.TOKEN_BYTES), parcels)

        def send(replica: Replica, _info: ModelInfo, deadline: float) -> tuple[Report, Outputs]:
            """The server knows a request that it has had before, and does not decode it again."""
            was_cut = False
            while True:
                try:
                    return replica.ship(place.process, shipment, question, deadline)
                except errors.UnavailableError as error:
                    is_busy = isinstance(error, errors.OverloadedError)
                    if (was_cut and not is_busy) or time.monotonic() + RESEND_AFTER_S > deadline:
                        raise
                    was_cut |= not is_busy
                    time.sleep(RESEND_AFTER_S)

        if timeout_s is not None:  # A slow farewell says nothing about the replica.
            return *send(place.replica, info, time.monotonic() + timeout_s), info
        place.report, outputs = attempt(send, place.replica, info, time.monotonic() + self._timeout_s)
        return place.report, outputs, info

    def mark_full(self, place: Place, reason: str) -> None:
        place.full_until, place.why_full = time.monotonic() + FULL_FOR_S, reason

    def _load(self, place: Place, processes: int) -> tuple[bool, int]:
        index, count = self.share
        count = min(count, processes)
        is_needed = place.process < 2 and self._file_pixels >= WORTH_TWO_PROCESSES
        is_cold = not (place.report.warm or place.ours or is_needed)
        return place.process % count != index % count, place.ours + place.others + COLD * is_cold

    def _places_of(self, replica: Replica, _info: ModelInfo, deadline: float) -> list[Place]:
        def ask(process: int) -> Report:
            return replica.ship(process, Shipment(bytes(packets.TOKEN_BYTES)), Question((), ()), deadline)[0]

        with self._lock:
            surveyed_at, known = self._places.get(replica, (-SURVEY_EVERY_S, []))
            if time.monotonic() - surveyed_at < SURVEY_EVERY_S:
                return known
            try:
                first = ask(0)
                reports = [first, *map(ask, range(1, first.processes))]
            except (errors.ModelNotFoundError, errors.InvalidInputError):  # It has no route, or another form.
                reports = []
            places = known[: len(reports)]
            places += [
                Place(replica, process, reports[process]) for process in range(len(known), len(reports))
            ]
            for place, report in zip(places, reports, strict=True):
                place.report, place.others = report, max(0, report.decoders - place.ours)
            self._places[replica] = time.monotonic(), places
            return places

    def distrust(self, place: Place) -> None:
        """Have its replica surveyed again, since it may have been restarted or given another model."""
        with self._lock:
            self._places[place.replica] = -SURVEY_EVERY_S, self._places[place.replica][1]
