"""The messages between a stream and one of its relays, which is a process that it started."""

import pickle
import socket
import struct
import threading
from typing import Any, NamedTuple

from boxcar.contract.packets import Coding
from boxcar.contract.pictures import Picture
from boxcar.results.detections import Detections
from boxcar.results.events import Event
from boxcar.sources.coded.pictures import CodedFrame, Gop, Player
from boxcar.sources.feeds import Feed
from boxcar.transport.calls import Call

_LENGTH = struct.Struct("Q")
_GROUPS_KEPT = 3


class RelaySettings(NamedTuple):
    """The first message: what a relay needs to read some of a stream's cameras."""

    client: dict[str, Any]
    call: Call
    batch_size: int
    fps: float | None
    rles: bool


class Add(NamedTuple):
    key: int
    feed: Feed
    share: tuple[int, int]


class Remove(NamedTuple):
    key: int


class Ended(NamedTuple):
    key: int
    failure: str | None
    crash: Exception | None
    needs_pixels: bool
    """It gave no frame, and the stream should read it itself."""


class News(NamedTuple):
    """All that has happened in a relay since its last message."""

    results: list[tuple[int, int, float, float, Any, Detections, tuple[Event, ...]]]
    """Each with its feed's key, its frame's number, time and reading time, and its packed picture."""
    stats: dict[int, dict[str, Any]]
    logs: list[tuple[int, str]]
    ended: list[Ended]


class Channel:
    """A message arrives in one call, so its reader waits only once for the interpreter's lock."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._sending = end, threading.Lock()

    def send(self, message: object) -> None:
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self._end.sendall(_LENGTH.pack(len(content)) + content)

    def receive(self) -> Any:
        """Raise `EOFError` once the other side has gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def hang_up(self) -> None:
        self._end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._end.close()

    def _read(self, length: int) -> bytes:
        content = b""
        while len(content) < length:
            if not (piece := self._end.recv(length - len(content), socket.MSG_WAITALL)):
                raise EOFError
            content += piece
        return content


_Part = tuple[int, int, Coding | None, list[bytes]]
"""A group's serial number, its leading frames, its coding the first time, and its further packets."""


class Packer:
    """Sends each of a source's packets once, however many of its frames need it."""

    def __init__(self) -> None:
        self._sent: dict[int, int] = {}

    def pack(self, picture: Picture | CodedFrame) -> Any:
        if not isinstance(picture, CodedFrame):
            return picture
        return picture.before and self._part(picture.before), self._part(picture.gop), picture.index

    def _part(self, gop: Gop) -> _Part:
        sent = self._sent.get(gop.serial)
        further = gop.packets[sent or 0 :]
        _keep(self._sent, gop.serial, (sent or 0) + len(further))
        return gop.serial, gop.leading, gop.player.coding if sent is None else None, further


class Unpacker:
    def __init__(self) -> None:
        self._gops: dict[int, Gop] = {}
        self._player: Player | None = None

    def unpack(self, packed: Any) -> Any:
        if not isinstance(packed, tuple):
            return packed
        before = packed[0] and self._gop(*packed[0])
        return CodedFrame(self._gop(*packed[1]), packed[2], before)

    def _gop(self, serial: int, leading: int, coding: Coding | None, further: list[bytes]) -> Gop:
        if coding is not None:
            if self._player is None or self._player.coding != coding:
                self._player = Player(coding, threads=1)
            _keep(self._gops, serial, Gop(self._player, serial))
        gop = self._gops[serial]
        gop.leading = leading
        gop.packets += further
        return gop


def _keep(latest: dict[int, Any], serial: int, value: object) -> None:
    """Both sides forget a group at the same point."""
    latest[serial] = value
    if len(latest) > _GROUPS_KEPT:
        del latest[next(iter(latest))]
