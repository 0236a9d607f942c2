"""A container's compressed video packets, and what they tell of the source: its pace, and any damage."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import av
from av.container import InputContainer

if TYPE_CHECKING:
    Packet: TypeAlias = av.Packet[Any]

TIMEOUT_S = 10.0
"""A network source that is silent for this long counts as cut."""
SLACK_S = 0.5
"""How far short of its header's duration a whole file may end."""
LONGEST_BURST_S, MOST_HELD_BYTES = 30.0, 32 << 20
"""A camera may open with the video since its last keyframe, but not with more than this."""
SHORTEST_WAIT_S = 0.3

_SYNC_BYTE = b"\x47"
_STATES_ITS_DURATION = ("mov", "matroska", "avi", "flv", "asf", "mxf")
"""For other formats FFmpeg estimates it."""


def stated_size(container: InputContainer) -> int:
    """Return 0 for an unknown size, which PyAV gives as None or as a negative error code."""
    return max(container.size or 0, 0)


class Packets:
    """Iterating gives the first video stream's packets. A failure ends them, and is kept in `error`."""

    def __init__(self, container: InputContainer, frame_rate: float) -> None:
        self._container, self._stream, self._frame_rate = container, container.streams.video[0], frame_rate
        self._held: deque[Packet] = deque()
        self._read_until_s, self._count, self._first_at = 0.0, 0, 0
        self.error: av.FFmpegError | None = None
        self._last_wait_s = 0.0
        self.corrupt = self.stalled = False
        self.cut_short = False
        """The last packet broke off before the size that the source stated."""

    def __iter__(self) -> Iterator["Packet"]:
        while self._held:
            yield self._held.popleft()
        yield from self._demux()

    def first(self) -> "Packet | None":
        if not self._held and (packet := next(self._demux(), None)):
            self._held.append(packet)
        return self._held[0] if self._held else None

    def ahead(self) -> Iterator["Packet"]:
        """Yield the next packets, as many as may be held. Iterating will give them again."""
        yield from list(self._held)
        size = sum(packet.size for packet in self._held)
        for packet in self._demux():
            self._held.append(packet)
            yield packet
            if (size := size + packet.size) > MOST_HELD_BYTES or self._held_s() > LONGEST_BURST_S:
                return

    def come_faster_than_they_play(self, opening_s: float) -> bool:
        """Read ahead until it is plain whether this is a download or a camera. No packet is lost."""
        waited_s, size = 0.0, 0
        for packet in self._demux():
            self._held.append(packet)
            size += packet.size
            if self._last_wait_s >= TIMEOUT_S or self._held_s() > LONGEST_BURST_S or size > MOST_HELD_BYTES:
                break
            waited_s += self._last_wait_s
            if waited_s > SHORTEST_WAIT_S and self._held_s() < 2 * (opening_s + waited_s):
                return False
        came_at_once = opening_s + waited_s < SHORTEST_WAIT_S and not self.error
        return bool(self._held) and (came_at_once or self._held_s() > 2 * (opening_s + waited_s))

    def ended_early(self) -> bool:
        """After the last packet: whether the header promised more."""
        kind, index = self._container.format.name, self._stream.index_entries
        size = stated_size(self._container)
        if kind.startswith("mov") and len(index) and 0 < size < index[-1].pos + index[-1].size:
            return True
        if kind == "avi" and self._stream.frames and self._stream.time_base:
            return self._read_until_s < float(self._stream.frames * self._stream.time_base) - SLACK_S
        stated_s = (self._container.duration or 0) / av.time_base
        return kind.startswith(_STATES_ITS_DURATION) and self._read_until_s < stated_s - SLACK_S

    def lost_sync(self, path: Path) -> bool:
        """FFmpeg steps silently over a hole in an MPEG-TS file, whose every packet starts with one byte."""
        if self._container.format.name != "mpegts" or not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(self._first_at)
            head = file.read(4096)
            for lead, size in ((0, 188), (4, 192), (0, 204)):
                if not head[lead::size].strip(_SYNC_BYTE):
                    file.seek(self._first_at % size)
                    blocks = iter(lambda size=size: file.read(size * 4096), b"")  # type: ignore[misc]
                    return any(len(block) % size or block[lead::size].strip(_SYNC_BYTE) for block in blocks)
        return True

    def _held_s(self) -> float:
        first, last = self._held[0], self._held[-1]
        if first.dts is None or last.dts is None or not last.time_base:
            return len(self._held) / self._frame_rate
        return float((last.dts - first.dts) * last.time_base)

    def _demux(self) -> Iterator["Packet"]:
        asked_at = time.monotonic()
        try:
            for packet in self._container.demux() if self.error is None else ():
                tick = packet.dts if packet.pts is None else packet.pts
                if tick is not None and (base := packet.time_base):
                    end_s = (tick + (packet.duration or 0)) * base.numerator / base.denominator
                    self._read_until_s = max(self._read_until_s, end_s)
                if packet.stream is self._stream and packet.size:
                    self._first_at = self._first_at if self._count else packet.pos or 0
                    self._count += 1
                    self.corrupt |= packet.is_corrupt
                    end = (packet.pos or 0) + packet.size
                    self.cut_short = packet.is_corrupt and end < stated_size(self._container)
                    self._last_wait_s = time.monotonic() - asked_at
                    self.stalled |= self._last_wait_s >= TIMEOUT_S
                    yield packet
                    asked_at = time.monotonic()
        except av.FFmpegError as error:
            self.error = error
        self.stalled |= time.monotonic() - asked_at >= TIMEOUT_S
