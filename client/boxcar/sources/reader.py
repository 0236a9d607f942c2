"""Reads one source into the queues, reconnecting while it is live."""

import contextlib
import io
import logging
import math
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.extras import require
from boxcar.contract.pictures import Picture
from boxcar.sources import download
from boxcar.sources.coded.courier import Courier
from boxcar.sources.coded.outlet import Outlet
from boxcar.sources.finding import (
    MEDIA_SUFFIXES,
    RECORDING_SUFFIXES,
    STREAMABLE_SUFFIXES,
    Source,
    is_http,
    url_suffix,
)
from boxcar.sources.pace import Pace
from boxcar.sources.pages import frames_in
from boxcar.sources.queues import Frame, Inlet, Stopped
from boxcar.sources.results import SourceStats
from boxcar.transport.decoders import Refused
from boxcar.transport.frames import checked, snapshot

if TYPE_CHECKING:
    from boxcar.sources.video import Video

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0

Frames = Iterator[tuple[float, Callable[[], Picture]]]

log = logging.getLogger("boxcar")


def pauses_s() -> Iterator[float]:
    """Back-off, with jitter so that sources cut together do not return together."""
    pause_s = FIRST_PAUSE_S
    while True:
        yield pause_s * random.uniform(0.5, 1)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


class _MustDownload(Exception):
    """The URL names a recording that cannot be played as it arrives."""


class NeedsPixels(Exception):
    """The source has given nothing, and has to be decoded by the client."""


class _AsPixels(Exception):
    """The source has to be opened again, since its packets can no longer go to the server."""


class Reader:
    def __init__(
        self,
        source: Source,
        stats: SourceStats,
        queues: Inlet,
        *,
        fps: float | None = None,
        courier: Courier | None = None,
        only_packets: bool = False,
    ) -> None:
        """With `fps`, videos and live sources give at most that many frames for each second of their time.

        With a `courier`, a video's packets go to the server wherever that is possible and worthwhile.
        With `only_packets`, a source whose first frame cannot go that way raises `NeedsPixels`.
        """
        self._source, self._stats, self._queues, self._fps = source, stats, queues, fps
        self._suffix = url_suffix(source.target) if source.kind == "url" else ""
        self._started_at = self._last_s = self._offset_s = 0.0
        self._number, self._pace = 0, Pace(fps)
        self._first_bytes = b""
        self._courier = courier if source.kind == "url" or _is_regular_file(source) else None
        self._only_packets = only_packets
        self._outlet: Outlet | None = None
        self._answered = 0
        """The frames of a recording that had their results before it was opened again."""

    def read(self) -> None:
        """Return at the source's end. Unless it is whole, raise `InvalidInputError` after its frames."""
        kind, target = self._source.kind, self._source.target
        if kind == "broken":
            raise InvalidInputError(target)
        self._stats.state = "reading"
        if kind == "picture":
            self._read_picture(target)
        elif kind == "frames":
            for frame in target:
                self._offer(lambda frame=frame: _copy_of(frame), self._elapsed_s())  # type: ignore[misc]
        else:
            require("av", "cv2", job="reading video")
            try:
                self._read_video()
            except _MustDownload:
                if self._only_packets:
                    raise NeedsPixels from None
                self._read_download()

    def _read_picture(self, target: Path | str) -> None:
        if isinstance(target, str):
            download.download(target, content := io.BytesIO(), download.PICTURE, self._queues.stopped)
        for picture in frames_in(content.getvalue() if isinstance(target, str) else target):
            self._put(picture, 0.0)

    def _read_video(self) -> None:
        import av

        pauses = pauses_s()
        while True:
            count, asked_at = self._number, time.monotonic()
            try:
                self._read_connection()
                if not self._stats.live:
                    return
                cause = "the stream ended"
            except _AsPixels:
                continue
            except av.FFmpegError as error:
                cause = self._cause_unless_final(error, waited_s=time.monotonic() - asked_at)
            except InvalidInputError as error:
                cause = str(error)
                if not self._stats.live:
                    raise
            if self._number > count:
                pauses = pauses_s()
            if self._stats.state != "reconnecting":
                self._stats.state, self._stats.problem = "reconnecting", f"{cause}; reconnecting"
                log.warning("%s: %s", self._source.name, self._stats.problem)
            if self._queues.stopped.wait(next(pauses)):
                raise Stopped

    def _read_connection(self) -> None:
        from boxcar.sources.video import Video

        with contextlib.closing(Video(self._source.target, on_skip=self._skip)) as video:
            if video.delivery == "download" and not self._stats.live:
                raise _MustDownload
            self._stats.live |= video.live
            earlier, self._first_bytes = self._first_bytes, video.first_bytes() if video.live else b""
            repeated = self._play(video, again=bool(earlier) and earlier == self._first_bytes)
            if repeated and (self._suffix in RECORDING_SUFFIXES or not video.stalled):
                self._stats.live = False  # a slow download, and no camera after all
            if not self._stats.live:
                self._check_whole(video, video.shortfall())
            elif video.error:
                raise video.error

    def _read_download(self) -> None:
        import av

        from boxcar.sources.video import Video

        self._stats.state, problem = "reading", None
        with tempfile.TemporaryDirectory(prefix="boxcar-") as folder:
            with (path := Path(folder, "download")).open("wb") as file:
                try:
                    download.download(self._source.target, file, download.VIDEO, self._queues.stopped)
                except InvalidInputError as error:
                    problem = str(error)
            while True:
                try:
                    video = Video(path, on_skip=self._skip)
                except (av.FFmpegError, InvalidInputError) as error:
                    raise InvalidInputError(problem or _unreadable(error)) from None
                with contextlib.closing(video), contextlib.suppress(_AsPixels):
                    self._play(video)
                    return self._check_whole(video, problem or video.shortfall())

    def _play(self, video: "Video", *, again: bool = False) -> bool:
        """`again` leaves out what the last connection gave. True if this one gave exactly the same."""
        from boxcar.sources.coded.ordering import Unsuitable

        courier = self._courier
        outlet = self._outlet = courier.outlet_for(self._queues, video) if courier else None
        if not (courier and outlet):
            return self._put_all(video, video.frames(), again)
        try:
            return self._put_all(video, outlet.frames(), again)
        except (Refused, Unsuitable) as reason:
            if isinstance(reason, Refused) and courier.route.insists:
                raise InvalidInputError(str(reason)) from None
            log.info("%s goes on as pixels: %s", self._source.name, reason)
        finally:
            self._outlet, unanswered = None, outlet.close()
        self._courier = None
        if not self._stats.live:
            self._answered = self._number if unanswered is None else unanswered
            self._number, self._pace = 0, Pace(self._fps)
        raise _AsPixels

    def _put_all(self, video: "Video", frames: Frames, again: bool) -> bool:
        stats, repeated = self._stats, False
        share = min(1, (self._fps or math.inf) / video.frame_rate)
        stats.frame_rate = video.frame_rate
        stats.total_frames = video.total_frames and math.ceil(video.total_frames * share)
        for number, (time_s, convert) in enumerate(frames):
            if number == 0:
                stats.state = "reading"
                stats.reconnects += self._number > 0
                if self._number and not again:
                    self._offset_s = max(self._elapsed_s(), self._last_s + 1 / video.frame_rate)
            repeated = again and self._offset_s + time_s == self._last_s
            if not (again and self._offset_s + time_s <= self._last_s):
                self._offer(convert, self._offset_s + time_s)
        return repeated

    def _check_whole(self, video: "Video", problem: str | None) -> None:
        if not self._number:
            raise InvalidInputError(f"{problem or 'the video is empty'}; no frame can be decoded")
        if problem:
            of_total = f" of {video.total_frames}" if video.total_frames else ""
            raise InvalidInputError(f"{problem}; {self._number}{of_total} frames could be read")

    def _cause_unless_final(self, error: Exception, *, waited_s: float) -> str:
        """A camera that is off or hung is waited for. A wrong password or a file is not."""
        import av

        from boxcar.sources.packets import TIMEOUT_S

        kind, target = self._source.kind, self._source.target
        silent = isinstance(error, av.ExitError) or (waited_s >= TIMEOUT_S and not self._number)
        cause = f"silent for {TIMEOUT_S:g} s" if silent else str(getattr(error, "strerror", error))
        if self._stats.live:
            return cause
        if kind == "video":
            raise InvalidInputError(_unreadable(error)) from None
        garbled = isinstance(error, av.InvalidDataError | av.EOFError)
        if self._suffix in MEDIA_SUFFIXES - STREAMABLE_SUFFIXES and is_http(target):
            if garbled and not silent:  # FFmpeg cannot tell a cut download from a bad file
                raise _MustDownload from None
        elif kind == "url":
            passing = silent or isinstance(error, OSError | av.EOFError | av.HTTPServerError)
            # RTSP says "not found" of a camera that is off, and FFmpeg "invalid data" of one that hangs up.
            if target.lower().startswith("rtsp"):
                passing |= garbled or isinstance(error, av.HTTPNotFoundError)
            if passing and not isinstance(error, FileNotFoundError | PermissionError):
                return cause
        raise InvalidInputError(f"cannot be opened: {cause}") from None

    def _offer(self, picture: Callable[[], Picture], time_s: float) -> None:
        """Put the frame, unless `fps` leaves it out. An iterable that is not live has no times to go by."""
        is_wanted = not (self._stats.frame_rate or self._stats.live) or self._pace.takes(time_s)
        if is_wanted and self._number >= self._answered:
            self._put(picture(), time_s)
        elif self._queues.stopped.is_set():
            raise Stopped
        else:
            self._number, self._last_s = self._number + 1, time_s

    def _put(self, picture: Picture, time_s: float) -> None:
        now = time.monotonic()
        if not self._stats.read:
            if self._only_packets and not self._outlet:
                raise NeedsPixels
            self._started_at = now
        frame = Frame(self._source.name, self._number, time_s, picture, now)
        self._stats.read += 1
        self._number, self._last_s = self._number + 1, time_s
        if self._outlet:
            self._outlet.put(frame)
            return
        self._courier = None  # Later packets could overtake these pixels.
        if self._stats.live:
            self._stats.dropped += self._queues.put_newest(frame)
        else:
            self._queues.put(frame)

    def _skip(self) -> None:
        self._number += 1
        self._stats.read += 1
        self._stats.dropped += 1

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started_at if self._stats.read else 0.0


def _is_regular_file(source: Source) -> bool:
    """A pipe could not be read again as pixels."""
    return source.kind == "video" and Path(source.target).is_file()


def _copy_of(frame: Picture) -> Picture:
    picture: Picture = snapshot(frame)
    if isinstance(picture, np.ndarray):
        checked(picture)  # or an endless source of such frames would never end
    return picture


def _unreadable(error: Exception) -> str:
    cause = getattr(error, "strerror", error)
    return f"not a picture or video, or cut off before its index was written ({cause})"
