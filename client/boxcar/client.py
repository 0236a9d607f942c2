"""The blocking client."""

import functools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from boxcar.analytics.places import Line, Zone
from boxcar.analytics.tiles import Tiler
from boxcar.analytics.treatments import PerSource, Treatments
from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.extras import INSTALLED
from boxcar.contract.geometry import Region
from boxcar.contract.pictures import Picture
from boxcar.contract.wire import DEFAULT_NAME, ModelInfo
from boxcar.results.detections import Detections
from boxcar.sources.finding import find_sources
from boxcar.sources.relay.channel import RelaySettings
from boxcar.sources.stream import Sources, Stream
from boxcar.sources.workers import Send
from boxcar.transport.address import KEY_VARIABLE, Access, parse_urls, read_certificates
from boxcar.transport.by_reference import Segments
from boxcar.transport.calls import Call, joined
from boxcar.transport.decoders import PacketRoute
from boxcar.transport.frames import FrameLike, gather
from boxcar.transport.options import MOST_IN_FLIGHT, Options, asks_for_masks, settled, whole
from boxcar.transport.replica import Replica, Transport, checked_transport
from boxcar.transport.retries import Retrier
from boxcar.transport.roster import Roster
from boxcar.transport.scheduler import CLOSED, Scheduler

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_URL = "grpc://localhost:8001"
INTERRUPTED_WAIT_S = 1.0


class Client:
    """A detector on one Triton server or several. Any number of threads may share it.

    url                grpc://, grpcs://, http:// or https://; several as a list or with commas
    name               the name that the detector was built with
    transport          how frames travel; "auto" is the fastest way that works and changes no answer
    shrink             with OpenCV installed, resize large frames here, exactly as the server would
    timeout_s          for one request, retries included
    connect_timeout_s  the same, until a server has answered for the first time
    max_in_flight      requests at once, and unfinished submissions
    api_key            by default $BOXCAR_API_KEY
    ca_file            PEM certificates to trust instead of the usual ones
    headers            added to every request, for a gateway
    """

    def __init__(
        self,
        url: str | Iterable[str] = DEFAULT_URL,
        *,
        name: str = DEFAULT_NAME,
        transport: Transport = "auto",
        shrink: bool = True,
        timeout_s: float = 60.0,
        connect_timeout_s: float = 5.0,
        max_in_flight: int = 16,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        transport = checked_transport("transport", transport)
        _check_times(timeout_s=timeout_s, connect_timeout_s=connect_timeout_s)
        max_in_flight = whole("max_in_flight", max_in_flight, 1, MOST_IN_FLIGHT)
        api_key = os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key
        access = Access(api_key.strip(), dict(headers or {}), read_certificates(ca_file) if ca_file else None)
        segments = Segments()
        open_replica = functools.partial(
            Replica, name=name, access=access, transport=transport, segments=segments
        )
        self._timeout_s, url = timeout_s, url if isinstance(url, str) else list(url)
        self._settings: dict[str, Any] = {
            "url": url,
            "name": name,
            "transport": transport,
            "shrink": shrink,
            "timeout_s": timeout_s,
            "connect_timeout_s": connect_timeout_s,
            "api_key": api_key,
            "ca_file": ca_file and Path(ca_file).absolute(),
            "headers": dict(headers or {}),
        }
        self._roster = roster = Roster(parse_urls(url), open_replica, linger_s=timeout_s)
        self._retrier = Retrier(roster, timeout_s=timeout_s, connect_timeout_s=connect_timeout_s)
        shrink = shrink and "cv2" in INSTALLED
        self._scheduler = Scheduler(
            roster, self._retrier, segments, shrink=shrink, max_in_flight=max_in_flight
        )
        self._tiler = Tiler(self._scheduler)
        self._max_in_flight = max_in_flight
        self._room = threading.Semaphore(max_in_flight)

    @property
    def info(self) -> ModelInfo:
        """The detector's labels, input size, defaults and limits."""
        self._check_open()
        return self._scheduler.info()

    def detect(self, frame: FrameLike, **options: "Unpack[Options]") -> Detections:
        """Takes a path, an image file's bytes, a PIL image, or uint8 RGB (H, W, 3) on the host or a GPU."""
        return self.detect_batch([frame], **options)[0]

    def detect_batch(self, frames: Iterable[FrameLike], **options: "Unpack[Options]") -> list[Detections]:
        """One `Detections` a frame, in order. Frames may be any number, of any kinds and sizes."""
        self._check_open()
        call = Call(settled(options))
        try:
            return [future.result() for future in self._sender(call).send(gather(frames), call)]
        except BaseException:
            call.abandon()
            raise

    def submit(self, frames: Iterable[FrameLike], **options: "Unpack[Options]") -> Future[list[Detections]]:
        """`detect_batch` in the background. It waits while `max_in_flight` submissions are unfinished.

        Host frames are copied. Leave GPU frames unchanged until the future is done.
        """
        self._check_open()
        self._room.acquire()
        try:
            future = self._submit(frames, Call(settled(options)), copy=True)
        except BaseException:
            self._room.release()
            raise
        future.add_done_callback(lambda _: self._room.release())
        return future

    def stream(
        self,
        sources: Sources,
        *,
        batch_size: int | None = None,
        max_in_flight: int | None = None,
        live: bool = False,
        fps: float | None = None,
        outage_s: float = 120,
        rles: bool = False,
        roi: PerSource[Sequence[float]] = None,
        track: bool = False,
        lines: PerSource[Iterable[Line]] = None,
        zones: PerSource[Iterable[Zone]] = None,
        **options: Any,
    ) -> Stream:
        """One result for each frame of videos, cameras, folders or iterables, many at once.

        It takes the options of `detect`. `roi`, `lines` and `zones` may be given by source name, with "*"
        for the other sources. Lines and zones imply `track`. Pass `rles` if you will call each result's
        `rles()`, so that many cameras' masks are encoded on several cores.
        """
        self._check_open()
        self._scheduler.check(asked := settled(cast(Options, options)))
        decode = self._tiler.decoded if asked.get("tile") else None
        if batch_size is None:
            batch_size = 1 if decode else self.info.max_batch  # One frame's tiles fill a batch.
        treatments = Treatments(
            asked, self.info, roi=roi, track=track, lines=lines, zones=zones, fps=fps, decode=decode
        )
        treatments.check_names(found := find_sources(sources))
        call = Call(treatments.options, outage_s=outage_s, skips_bad_frames=True)

        if (route := self._route(call)) and route.insists:
            route.survey()
        rles = bool(rles and self.info.mask_size and asks_for_masks(asked))
        return Stream(
            self._send_for(call),
            found,
            batch_size=batch_size,
            max_in_flight=max_in_flight,
            live=live,
            fps=fps,
            treat=treatments.of,
            on_stop=call.abandon,
            route=route,
            relay_settings=RelaySettings(self._settings, replace(call), batch_size, fps, rles),
        )

    def close(self) -> None:
        """Finish what was submitted, with no further retries, and release all shared memory."""
        self._close(interrupted=False)

    def __enter__(self) -> "Client":
        """Connect now. A client that is used without `with` connects at its first call."""
        self._check_open()
        self._scheduler.info()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Ctrl-C does not wait for a slow server."""
        self._close(interrupted=error is not None and not isinstance(error, Exception))

    def _close(self, *, interrupted: bool) -> None:
        self._retrier.stopped.set()
        if not self._roster.is_inherited():
            wait_s = INTERRUPTED_WAIT_S if interrupted else self._timeout_s
            self._tiler.close(finish_submitted=not interrupted)
            self._scheduler.close(wait_s, finish_submitted=not interrupted)

    def _submit(self, frames: Iterable[FrameLike], call: Call, *, copy: bool) -> Future[list[Detections]]:
        self._check_open()
        return joined(self._sender(call).submit(gather(frames), call, copy=copy))

    def _send_for(self, call: Call) -> Send:
        def send(frames: list[Picture], regions: list[Region | None]) -> list[Future[Detections]]:
            self._check_open()
            return self._sender(call).send(gather(frames), call, regions)

        return send

    def _route(self, call: Call) -> PacketRoute | None:
        """Tiles are cut from pixels."""
        transport = self._settings["transport"]
        if transport not in ("auto", "packets") or call.options.get("tile"):
            return None
        hint, insists = self._scheduler.shrink_hint, transport == "packets"
        return PacketRoute(self._retrier, call, hint, insists=insists, timeout_s=self._timeout_s)

    def _sender(self, call: Call) -> Scheduler | Tiler:
        return self._tiler if call.options.get("tile") else self._scheduler

    def _check_open(self) -> None:
        if self._retrier.stopped.is_set():
            raise BoxcarError(CLOSED)
        if self._roster.is_inherited():
            raise BoxcarError("this client connected before a fork; make one in each process")


def _check_times(**times_s: float) -> None:
    for name, value in times_s.items():
        if not (isinstance(value, int | float) and 0 < value <= threading.TIMEOUT_MAX):
            raise InvalidInputError(f"{name} must be a finite number above 0, got {value!r}")
