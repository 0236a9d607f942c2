"""One opened video file, network stream or webcam, as upright RGB frames."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import MAX_PIXELS
from boxcar.sources.backlog import Backlog

TIMEOUT_S = 10.0
"""A network source that is silent for this long counts as cut."""
SLACK_S = 0.5
"""How far short of its header's duration a whole file may end."""
USUAL_FRAME_RATE = 30.0
LIVE_PIXELS_A_THREAD = 2_500_000
"""Each further decoding thread holds a frame back, so a live source up to 1080p gets only one."""

_NETWORK_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000", "reconnect": "1"}
_WEBCAMS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}:none")}


class Video:
    """FFmpeg's errors hold the URL with its password: print only their `strerror`."""

    def __init__(self, target: Path | str | int, *, on_skip: Callable[[], None]) -> None:
        """`on_skip` is called for each live frame that is left undecoded in order to catch up."""
        self._container = _open(target)
        if not self._container.streams.video or self._container.streams.video[0].codec_context is None:
            self.close()
            raise InvalidInputError("it holds no video that can be decoded")
        self._stream = self._container.streams.video[0]
        self.live = not isinstance(target, Path) and not _has_an_end(self._container)
        self.frame_rate = float(self._stream.average_rate or self._stream.guessed_rate or USUAL_FRAME_RATE)
        self.total_frames = self._stream.frames or None
        self._tick_s = float(self._stream.time_base or 0)
        self._on_skip = on_skip
        self._damaged = False
        self._read_until_s = 0.0
        live_threads = math.ceil(self._stream.width * self._stream.height / LIVE_PIXELS_A_THREAD) or 1
        self._stream.thread_type, self._stream.thread_count = "AUTO", live_threads if self.live else 0
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """Each frame with its time since the first. Decoding and conversion release the GIL."""
        converter = VideoReformatter()
        in_stored_order = self._container.format.name == "avi"  # it has no presentation times
        time_s, last_tick, mirrored = -1 / self.frame_rate, None, None
        for frame in self._decoded():
            tick = frame.dts if in_stored_order else frame.pts
            step_s = 0 if tick is None or last_tick is None else (tick - last_tick) * self._tick_s
            time_s, last_tick = time_s + (step_s if step_s > 0 else 1 / self.frame_rate), tick
            pixels = np.asarray(converter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)
            mirrored = _is_mirrored(frame) if mirrored is None else mirrored
            yield round(time_s, 6), _upright(pixels[::-1] if mirrored else pixels, frame.rotation)

    @property
    def incomplete(self) -> bool:
        """After the last frame: whether data was damaged, or ended before the header said it would."""
        return self._damaged or self._read_until_s < (self._container.duration or 0) / av.time_base - SLACK_S

    def _decoded(self) -> Iterator[av.VideoFrame]:
        backlog, busy_s, asked_at = Backlog(self.frame_rate), 0.0, time.monotonic()
        for packet in self._packets():
            read_at = time.monotonic()
            stamp_s = (packet.dts or packet.pts or 0) * self._tick_s
            spent = {"busy_s": busy_s, "idle_s": read_at - asked_at}
            if self.live and backlog.skips(stamp_s=stamp_s, is_keyframe=packet.is_keyframe, **spent):
                self._on_skip()
            else:
                yield from self._decode(packet)
            asked_at = time.monotonic()
            busy_s = asked_at - read_at
        yield from self._decode(None)

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    self._read_until_s = max(self._read_until_s, end_s)
                if packet.stream is self._stream and packet.size:
                    self._damaged |= packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            if self.live:
                raise
            self._damaged = True

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            self._damaged = True
            return []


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
    if (container.size or 0) > 0 and kind not in ("hls", "dash", "mpjpeg"):  # those sizes say nothing
        return True
    fragmented = "mp4" in kind and not container.streams.video[0].frames  # its duration is one fragment's
    return bool(container.duration) and not fragmented


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """A mirroring display matrix is a flip from top to bottom, and then the rotation that FFmpeg reports."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return matrix is not None and np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]) < 0


def _upright(pixels: NDArray[np.uint8], rotation: int) -> NDArray[np.uint8]:
    """`rotation` is in degrees, anticlockwise. OpenCV is several times faster at this than NumPy."""
    if turns := round(rotation / 90) % 4:
        how = (cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)[turns - 1]
        return np.asarray(cv2.rotate(pixels, how), np.uint8)
    return np.ascontiguousarray(pixels)
