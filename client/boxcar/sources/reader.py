"""Reads one source into the queues, reconnecting while it is live."""

import contextlib
import logging
import random
import time
from collections.abc import Iterator
from http.client import HTTPException

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.extras import require
from boxcar.contract.pictures import Picture
from boxcar.sources.finding import RECORDING_SUFFIXES, Source, url_suffix
from boxcar.sources.queues import Frame, Queues, Stopped
from boxcar.sources.results import SourceStats
from boxcar.transport.frames import checked, snapshot

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
DOWNLOAD_TIMEOUT_S, MAX_DOWNLOAD_BYTES = 30.0, 128 << 20

log = logging.getLogger("boxcar")


def pauses_s() -> Iterator[float]:
    """Back-off, with jitter so that sources cut together do not return together."""
    pause_s = FIRST_PAUSE_S
    while True:
        yield pause_s * random.uniform(0.5, 1)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


class Reader:
    def __init__(self, source: Source, stats: SourceStats, queues: Queues) -> None:
        self._source, self._stats, self._queues = source, stats, queues
        self._started_at = self._last_s = 0.0

    def read(self) -> None:
        """Return at the source's end. Raise `InvalidInputError` if it cannot be read."""
        kind, target = self._source.kind, self._source.target
        if kind == "broken":
            raise InvalidInputError(target)
        self._stats.state = "reading"
        if kind == "picture":
            self._put(_download(target) if isinstance(target, str) else target, 0.0)
        elif kind == "frames":
            for frame in target:
                if isinstance(picture := snapshot(frame), np.ndarray):
                    checked(picture)  # or an endless source of such frames would never end
                self._put(picture, self._elapsed_s())
        else:
            require("av", "cv2", job="reading video")
            self._read_video()

    def _read_video(self) -> None:
        import av

        pauses = pauses_s()
        while True:
            count = self._stats.read
            try:
                self._read_connection()
                if not self._stats.live:
                    return
                cause = "the stream ended"
            except av.FFmpegError as error:
                cause = "timed out" if isinstance(error, av.ExitError) else str(error.strerror)
                if not self._stats.live and not self._may_come_up(error):
                    raise InvalidInputError(self._explain(cause)) from None
            except InvalidInputError as error:
                cause = str(error)
                if not self._stats.live:
                    raise
            if self._stats.read > count:
                pauses = pauses_s()
            if self._stats.state != "reconnecting":
                self._stats.state = "reconnecting"
                self._warn(f"{cause}; reconnecting")
            if self._queues.stopped.wait(next(pauses)):
                raise Stopped

    def _read_connection(self) -> None:
        from boxcar.sources.video import Video

        stats = self._stats
        with contextlib.closing(Video(self._source.target, on_skip=self._skip)) as video:
            stats.live |= video.live
            stats.frame_rate, stats.total_frames = video.frame_rate, video.total_frames
            offset_s = None
            for time_s, pixels in video:
                if offset_s is None:
                    resumed_s = max(self._elapsed_s(), self._last_s + 1 / video.frame_rate)
                    offset_s = resumed_s if stats.read else 0.0
                    stats.reconnects += stats.read > 0
                    stats.state = "reading"
                self._put(pixels, offset_s + time_s)
            if not stats.live and not self._stats.read:
                raise InvalidInputError("the video has no frame that can be decoded")
            if not stats.live and video.incomplete:
                of_total = f" of {video.total_frames}" if video.total_frames else ""
                self._warn(f"the video is truncated or damaged; {stats.read}{of_total} frames could be read")

    def _may_come_up(self, error: Exception) -> bool:
        """A camera that is off is waited for. A wrong password or a file is not."""
        import av

        if self._source.kind != "url" or url_suffix(self._source.target) in RECORDING_SUFFIXES:
            return False
        if isinstance(error, av.HTTPNotFoundError):  # an RTSP relay's word for a camera that is off
            return bool(self._source.target.lower().startswith("rtsp"))
        passing = isinstance(error, OSError | av.ExitError | av.EOFError | av.HTTPServerError)
        return passing and not isinstance(error, FileNotFoundError | PermissionError)

    def _explain(self, cause: str) -> str:
        if self._source.kind == "video":
            return f"not a picture or video, or cut off before its index was written ({cause})"
        return f"cannot be opened: {cause}"

    def _put(self, picture: Picture, time_s: float) -> None:
        now = time.monotonic()
        if not self._stats.read:
            self._started_at = now
        frame = Frame(self._source.name, self._stats.read, time_s, picture, now)
        self._stats.read, self._last_s = self._stats.read + 1, time_s
        if self._stats.live:
            self._stats.dropped += self._queues.put_newest(frame)
        else:
            self._queues.put(frame)

    def _skip(self) -> None:
        self._stats.read += 1
        self._stats.dropped += 1

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started_at if self._stats.read else 0.0

    def _warn(self, problem: str) -> None:
        self._stats.problem = problem
        log.warning("%s: %s", self._source.name, problem)


def _download(url: str) -> bytes:
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=DOWNLOAD_TIMEOUT_S) as response:
            data: bytes = response.read(MAX_DOWNLOAD_BYTES + 1)
    except (HTTPException, ValueError) as error:  # their messages quote the URL
        raise InvalidInputError(f"cannot be downloaded: {type(error).__name__}") from None
    if len(data) > MAX_DOWNLOAD_BYTES:
        raise InvalidInputError(f"a picture may have {MAX_DOWNLOAD_BYTES:,} bytes at most")
    return data
