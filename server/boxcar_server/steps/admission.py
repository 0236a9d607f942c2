"""Keeping an ensemble's backlog in its first queue, where overload is refused before any work is done.

Triton bounds each step's queue, but not an ensemble as a whole. So the first step numbers the frames
that it sends on, the last step sends back a receipt with that number, and the first step takes no more
while too many are unanswered. A receipt vouches for all earlier frames, so a lost request costs nothing.
"""

import contextlib
import secrets
import socket
import struct
import threading
import time

from boxcar_server.arrays import Array

_NUMBER = struct.Struct("i")
_NUMBERS = 1 << 31
_LEAST_PATIENCE_S = 1.0


def _address(high: int, low: int) -> str:
    """In Linux's abstract namespace, so it leaves no file behind."""
    return f"\0boxcar-receipts-{high:x}-{low:x}"


class Admission:
    """The first step's side."""

    def __init__(self, most_frames: int) -> None:
        self._most, self._sent, self._unanswered = most_frames, 0, 0
        self._patience_s, self._moved_at = _LEAST_PATIENCE_S, time.monotonic()
        self._changed = threading.Condition()
        self._name = secrets.randbits(31), secrets.randbits(31)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(_address(*self._name))
        threading.Thread(target=self._listen, daemon=True).start()

    def admit(self, frames: int) -> tuple[int, int, int]:
        """Count frames that go on to the next step. Return the receipt that their tickets carry."""
        with self._changed:
            if not self._unanswered:
                self._moved_at = time.monotonic()
            self._sent, self._unanswered = (self._sent + frames) % _NUMBERS, self._unanswered + frames
            return *self._name, self._sent

    def wait(self) -> None:
        """If no receipt comes for much longer than usual, the unanswered frames have failed on the way."""
        with self._changed:
            while self._unanswered >= self._most:
                if not self._changed.wait(self._patience_s):
                    self._unanswered = 0

    def close(self) -> None:
        self._socket.close()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                (number,) = _NUMBER.unpack(self._socket.recv(_NUMBER.size).ljust(_NUMBER.size))
                with self._changed:
                    self._unanswered = min(self._unanswered, (self._sent - number) % _NUMBERS)
                    now = time.monotonic()
                    self._patience_s, self._moved_at = _LEAST_PATIENCE_S + 2 * (now - self._moved_at), now
                    self._changed.notify()


class Receipts:
    """The last step's side."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def send(self, receipt: Array) -> None:
        high, low, number = receipt.tolist()
        with contextlib.suppress(OSError):  # The first step may be gone, and a warm-up names none.
            self._socket.sendto(_NUMBER.pack(number), _address(high, low))

    def close(self) -> None:
        self._socket.close()
