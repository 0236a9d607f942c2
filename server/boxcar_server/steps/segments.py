"""The server's side of frames by reference: clients' segments, each mapped and pinned once.

This route bypasses Triton's checks, so it makes its own. A file is mapped only if it is a memory file
whose name holds the caller's secret and whose size is sealed, so reading it can never raise SIGBUS.
"""

import contextlib
import fcntl
import mmap
import os
import threading
import time
import weakref
from dataclasses import dataclass

import numpy as np

from boxcar import InvalidInputError
from boxcar.contract.references import LARGEST_SEGMENT, SegmentId
from boxcar_server.arrays import Array, cupy

MOST_PINNED_BYTES = 2 << 30
"""For each process. Further segments are uploaded from pageable memory, which is slower."""
MOST_SEGMENTS = 256
_IDLE_S, _SWEEP_EVERY_S = 30, 1


@dataclass(slots=True)
class _Mapped:
    memory: Array
    inode: int
    used_at: float = 0


class Segments:
    """A segment is let go when its client has closed it or died, or has not used it for a while.

    Frames are views of its memory, so it stays mapped and pinned until the last of them is gone.
    """

    def __init__(self, *, pin: bool) -> None:
        self._device = cupy().cuda.Device().id if pin else None
        self._mapped: dict[SegmentId, _Mapped] = {}
        self._pinned: dict[int, int] = {}
        """Sizes by address."""
        self._closed = threading.Event()
        threading.Thread(target=self._sweep, daemon=True).start()

    def frames(self, references: Array) -> list[Array]:
        """An (H, W, 3) view for each row of a request's input."""
        rows = references.tolist()
        memory, frames = self._memory(SegmentId(*rows[0][:4])), []
        for row in rows:
            offset, height, width = row[4:]
            if row[:4] != rows[0][:4]:
                raise InvalidInputError("the frames of one request must lie in one segment")
            if min(offset, height - 1, width - 1) < 0 or offset + height * width * 3 > len(memory):
                raise InvalidInputError(f"a frame of {width}x{height} at {offset} is outside its segment")
            frames.append(memory[offset : offset + height * width * 3].reshape(height, width, 3))
        return frames

    def close(self) -> None:
        self._closed.set()
        self._mapped.clear()

    def _memory(self, segment: SegmentId) -> Array:
        mapped = self._mapped.get(segment)
        if mapped is None:
            mapped = _map(segment)
            if len(self._mapped) >= MOST_SEGMENTS:
                self._mapped.pop(min(self._mapped.copy().items(), key=lambda item: item[1].used_at)[0], None)
            self._pin(mapped.memory)
        mapped.used_at = time.monotonic()
        self._mapped[segment] = mapped
        return mapped.memory

    def _pin(self, memory: Array) -> None:
        if self._device is None or sum(self._pinned.copy().values()) + memory.nbytes > MOST_PINNED_BYTES:
            return
        runtime, address = cupy().cuda.runtime, memory.ctypes.data
        with contextlib.suppress(runtime.CUDARuntimeError):  # Some systems cannot pin shared memory.
            runtime.hostRegister(address, memory.nbytes, 0)
            self._pinned[address] = memory.nbytes
            weakref.finalize(memory, self._unpin, address).atexit = False

    def _unpin(self, address: int) -> None:
        del self._pinned[address]
        with cupy().cuda.Device(self._device):
            cupy().cuda.runtime.hostUnregister(address)

    def _sweep(self) -> None:
        while not self._closed.wait(_SWEEP_EVERY_S):
            for segment in [key for key, mapped in self._mapped.copy().items() if _is_over(key, mapped)]:
                self._mapped.pop(segment, None)


def _is_over(segment: SegmentId, mapped: _Mapped) -> bool:
    try:
        return time.monotonic() - mapped.used_at > _IDLE_S or segment.path.stat().st_ino != mapped.inode
    except OSError:
        return True


def _map(segment: SegmentId) -> _Mapped:
    """Every failure has the same message, so a caller learns nothing of other processes' files."""
    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as stack:
        held = os.open(segment.path, os.O_PATH)  # This does not open the file, which might be a device.
        stack.callback(os.close, held)
        own = segment._replace(pid=os.getpid(), descriptor=held).path
        if str(own.readlink()).removesuffix(" (deleted)").lstrip("/") == f"memfd:{segment.name}":
            descriptor = os.open(own, os.O_RDWR)
            stack.callback(os.close, descriptor)
            sealed = fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
            status = os.fstat(descriptor)
            if sealed and 0 < status.st_size <= LARGEST_SEGMENT:
                return _Mapped(np.frombuffer(mmap.mmap(descriptor, status.st_size), np.uint8), status.st_ino)
    raise InvalidInputError("the request names no sealed segment that this server can reach")
