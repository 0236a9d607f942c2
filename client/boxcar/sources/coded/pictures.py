"""A frame that exists only as packets until someone reads its pixels."""

import contextlib
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.packets import Coding

_IDLE_DECODERS, _IDLE_S = 8, 2.0
_PLAYING: "weakref.WeakSet[Player]" = weakref.WeakSet()
_PLAYING_LOCK = threading.Lock()


@dataclass(eq=False, slots=True)
class Gop:
    """A keyframe and the packets that follow it, up to the next, in the order in which they are decoded."""

    player: "Player"
    serial: int
    packets: list[bytes] = field(default_factory=list)
    leading: int = 0
    """How many of those just after the keyframe are shown before it, and need the previous group."""

    def from_scratch(self, stop: int) -> list[int]:
        """Return the packets before `stop` that a decoder can use if it begins at this keyframe."""
        return [0, *range(1 + self.leading, stop)] if stop else []


@dataclass(eq=False, slots=True)
class CodedFrame:
    """It holds its own group of packets, and at most the one before."""

    gop: Gop
    index: int
    before: Gop | None = None
    """For a keyframe that may have leading frames, and for those."""

    def history(self) -> list[bytes]:
        """Return the packets that a new decoder needs before this frame's, to go on from there."""
        if self.before is None:
            return [self.gop.packets[index] for index in self.gop.from_scratch(self.index)]
        earlier = CodedFrame(self.before, len(self.before.packets)).history()
        return earlier + self.gop.packets[: self.index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.uint8]:
        return self.gop.player.pixels(self)


class Player:
    """Decodes one source's frames on demand. Frames that are read in order cost one decoding each."""

    def __init__(self, coding: Coding, *, threads: int) -> None:
        self.coding, self.threads = coding, threads
        self._lock = threading.Lock()
        self._cursor: _Cursor | None = None
        self._used_at = 0.0

    def pixels(self, frame: CodedFrame) -> NDArray[np.uint8]:
        with self._lock:
            self._used_at, cursor = time.monotonic(), self._cursor
            if cursor is None or not cursor.reaches(frame):
                self._close_idle_decoders()
                cursor = self._cursor = _Cursor(frame, self.coding, self.threads)
            return cursor.read(frame)

    def _close_idle_decoders(self) -> None:
        """Results that are kept for long must not keep a decoder each."""
        with _PLAYING_LOCK:
            _PLAYING.add(self)
            for player in sorted(_PLAYING, key=lambda each: each._used_at)[:-_IDLE_DECODERS]:
                if player._used_at < self._used_at - _IDLE_S:
                    player._cursor = None
                    _PLAYING.remove(player)


class _Cursor:
    """A decoder on its way through one group. It must not hold the group, which holds its player."""

    def __init__(self, frame: CodedFrame, coding: Coding, threads: int) -> None:
        from av.video.reformatter import VideoReformatter

        from boxcar.contract.decoding import open_decoder

        self._decoder, self._converter = open_decoder(coding, threads=threads), VideoReformatter()
        self._coding, self._serial = coding, frame.gop.serial
        self._has_leading = frame.before is not None and frame.gop.leading > 0
        self._next: int | None = 0
        """None once it has been flushed."""
        self._awaited: set[int] = set()
        self._ready: deque[Any] = deque()
        for data in CodedFrame(frame.gop, 0, frame.before).history() if self._has_leading else ():
            self._feed(data, -1)

    def reaches(self, frame: CodedFrame) -> bool:
        if frame.gop.serial != self._serial or (
            0 < frame.index <= frame.gop.leading and not self._has_leading
        ):
            return False
        return frame.index in self._awaited or (self._next is not None and frame.index >= self._next)

    def read(self, frame: CodedFrame) -> NDArray[np.uint8]:
        from boxcar.contract.decoding import upright_pixels

        gop = frame.gop
        while self._ready or self._next is not None:
            if self._ready:
                decoded = self._ready.popleft()
                self._awaited.discard(decoded.pts)
                if decoded.pts == frame.index:
                    return upright_pixels(decoded, self._coding, self._converter)
            elif self._next is not None and self._next < len(gop.packets):
                self._awaited.add(self._next)
                self._feed(gop.packets[self._next], self._next)
                self._next += 1 if self._next or self._has_leading else 1 + gop.leading
            else:
                self._feed(None, 0)
                self._next = None
        raise InvalidInputError("this frame's packets are too damaged to give a picture")

    def _feed(self, data: bytes | None, stamp: int) -> None:
        import av

        from boxcar.contract.decoding import decode

        with contextlib.suppress(av.FFmpegError):
            self._ready.extend(each for each in decode(self._decoder, data, stamp) if each.pts != -1)
