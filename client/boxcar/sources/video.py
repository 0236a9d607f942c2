"""One opened video file, network stream or webcam, as upright RGB frames."""

import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from boxcar.contract.decoding import upright_pixels
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import MAX_PIXELS
from boxcar.contract.packets import Coding
from boxcar.sources.backlog import Backlog
from boxcar.sources.finding import MEDIA_SUFFIXES, is_http, url_suffix
from boxcar.sources.packets import TIMEOUT_S, Packets, stated_size

USUAL_FRAME_RATE = 30.0
LIVE_PIXELS_A_THREAD = 2_500_000
"""Each further decoding thread holds a frame back, so a live source up to 1080p gets only one."""

_NETWORK_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000", "reconnect": "1"}
_WEBCAMS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}:none")}
_PLAYLISTS_AND_PARTS = ("hls", "dash", "mpjpeg")
"""Their sizes say nothing of their lengths."""

Pixels = NDArray[np.uint8]
Delivery = Literal["file", "live", "download"]
"""A download is a recording that has to be fetched whole, as its length is unknown or its index is last."""


class Video:
    """FFmpeg's errors hold the URL with its password: print only their `strerror`."""

    def __init__(self, target: Path | str | int, *, on_skip: Callable[[], None]) -> None:
        """`on_skip` is called for each live frame that is left undecoded in order to catch up."""
        asked_at = time.monotonic()
        self._target, self._container = target, _open(target)
        if not self._container.streams.video or self._container.streams.video[0].codec_context is None:
            self.close()
            raise InvalidInputError("it holds no video that can be decoded")
        self.stream = self._container.streams.video[0]
        self.frame_rate = float(self.stream.average_rate or self.stream.guessed_rate or USUAL_FRAME_RATE)
        self.total_frames = self.stream.frames or None
        self.packets = Packets(self._container, self.frame_rate)
        self.delivery = self._delivery(opening_s=time.monotonic() - asked_at)
        self.live = self.delivery == "live"
        self.tick_s = float(self.stream.time_base or 0)
        self._in_stored_order = self._container.format.name == "avi"  # It has no presentation times.
        self._on_skip = on_skip
        self.damaged = self._had_keyframe = False
        self._converter = VideoReformatter()
        live_threads = math.ceil(self.stream.width * self.stream.height / LIVE_PIXELS_A_THREAD) or 1
        self.stream.thread_type, self.stream.thread_count = "AUTO", live_threads if self.live else 0
        self.stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[tuple[float, Pixels]]:
        """Each frame with its time since the first."""
        return ((time_s, convert()) for time_s, convert in self.frames())

    def frames(self) -> Iterator[tuple[float, Callable[[], Pixels]]]:
        """Each frame's time, and a call that gives its pixels. Decoding and conversion release the GIL."""
        clock, coding = Clock(self), None
        for frame in self._decoded():
            self.damaged |= frame.is_corrupt and self._had_keyframe
            coding = coding or self.coding_of(frame)
            pixels = functools.partial(upright_pixels, frame, coding, self._converter)
            yield clock.time_of(self.tick_of(frame)), pixels

    def tick_of(self, timed: "av.VideoFrame | av.Packet[Any]") -> int | None:
        return timed.dts if self._in_stored_order else timed.pts

    def coding_of(self, first: av.VideoFrame) -> Coding:
        turns, aspect = round(first.rotation / 90) % 4, float(self.stream.sample_aspect_ratio or 1)
        is_hevc = self.stream.codec_context.name == "hevc"
        return Coding(is_hevc, first.colorspace, first.color_range, turns, _is_mirrored(first), aspect)

    @property
    def frames_expected(self) -> float | None:
        """By the header, which may be wrong. None for a live source, or where it does not say."""
        duration_s = (self._container.duration or 0) / av.time_base
        return None if self.live else self.total_frames or duration_s * self.frame_rate or None

    def first_bytes(self) -> bytes:
        """Before the first frame: its compressed bytes, by which a download that starts over is known."""
        may_be_a_download = is_http(self._target) and self._container.format.name not in _PLAYLISTS_AND_PARTS
        return bytes(self.packets.first() or b"") if may_be_a_download else b""

    @property
    def error(self) -> av.FFmpegError | None:
        """After the last frame: what cut the reading short."""
        return self.packets.error

    @property
    def stalled(self) -> bool:
        return self.packets.stalled

    def shortfall(self) -> str | None:
        """After the last frame: why the frames were not all there, or not whole."""
        packets, remote = self.packets, isinstance(self._target, str)
        # A server that states no length ends its answer by closing, which FFmpeg takes for an error.
        closed = self.live and isinstance(packets.error, OSError)
        broken = self.damaged or packets.corrupt or (packets.error and not closed) or packets.ended_early()
        if not (broken or (isinstance(self._target, Path) and packets.lost_sync(self._target))):
            return None
        if remote and packets.stalled:
            return f"the download stalled for {TIMEOUT_S:g} s"
        if remote and (isinstance(packets.error, OSError) or packets.cut_short):
            return "the download was cut"
        if isinstance(packets.error, OSError):
            return f"the file cannot be read ({packets.error.strerror})"
        return "the video is truncated or damaged"

    def _delivery(self, opening_s: float) -> Delivery:
        if isinstance(self._target, Path):
            return "file"
        kind = self._container.format.name
        if not is_http(self._target) or kind in _PLAYLISTS_AND_PARTS:
            return "file" if _has_an_end(self._container) else "live"
        if "mp4" in kind and self.stream.frames:
            first, index = self.packets.first(), self.stream.index_entries
            reached = first is not None and len(index) and first.pos == index[0].pos
            return "file" if reached and stated_size(self._container) else "download"
        if stated_size(self._container):
            return "file"
        is_recording = _has_an_end(self._container) or self.packets.come_faster_than_they_play(opening_s)
        may_be_a_hung_camera = self.packets.stalled and url_suffix(str(self._target)) not in MEDIA_SUFFIXES
        return "download" if is_recording and not may_be_a_hung_camera else "live"

    def _decoded(self) -> Iterator[av.VideoFrame]:
        backlog, busy_s, asked_at = Backlog(self.frame_rate), 0.0, time.monotonic()
        for packet in self.packets:
            read_at = time.monotonic()
            stamp_s = (packet.dts or packet.pts or 0) * self.tick_s
            spent = {"busy_s": busy_s, "idle_s": read_at - asked_at}
            self._had_keyframe |= packet.is_keyframe
            if self.live and backlog.skips(stamp_s=stamp_s, is_keyframe=packet.is_keyframe, **spent):
                self._on_skip()
            else:
                yield from self._decode(packet)
            asked_at = time.monotonic()
            busy_s = asked_at - read_at
        yield from self._decode(None)

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        try:
            return self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            self.damaged |= self._had_keyframe  # a whole recording of a camera may start between two
            return []


class Clock:
    """Gives frames their times since the first. One with no usable timestamp comes a frame after the last."""

    def __init__(self, video: Video) -> None:
        self._tick_s, self._frame_s = video.tick_s, 1 / video.frame_rate
        self._time_s = -self._frame_s
        self._last_tick: int | None = None

    def time_of(self, tick: int | None) -> float:
        step_s = 0 if tick is None or self._last_tick is None else (tick - self._last_tick) * self._tick_s
        self._time_s, self._last_tick = self._time_s + (step_s if step_s > 0 else self._frame_s), tick
        return round(self._time_s, 6)


def _open(target: Path | str | int) -> InputContainer:
    if isinstance(target, Path):  # absolute, lest a colon in the name be read as a protocol
        return av.open(str(target.absolute()), metadata_errors="replace")
    if isinstance(target, str):
        return av.open(target, options=_NETWORK_OPTIONS, timeout=TIMEOUT_S, metadata_errors="replace")
    if sys.platform not in _WEBCAMS:
        raise InvalidInputError("webcams open by number on Linux and macOS. Here, pass an iterable of frames")
    driver, device = _WEBCAMS[sys.platform]
    return av.open(device.format(target), format=driver, options={"framerate": "30"}, timeout=TIMEOUT_S)


def _has_an_end(container: InputContainer) -> bool:
    """A recording says how large it is, or how long."""
    kind = container.format.name
    if stated_size(container) and kind not in _PLAYLISTS_AND_PARTS:
        return True
    fragmented = "mp4" in kind and not container.streams.video[0].frames  # its duration is one fragment's
    return bool(container.duration) and not fragmented


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """A mirroring display matrix is a flip from top to bottom, and then the rotation that FFmpeg reports."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return matrix is not None and np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]) < 0
