"""Frames by reference: a client says where its frames are, and the server uploads them from there.

The frames lie in a segment: a memory file that has no path, whose size is sealed, and whose name
holds a secret. The server opens it through the client's /proc entry, so both must run as one user
in one PID namespace. A segment goes away with its last user, so no crash leaves one behind.
"""

import fcntl
import mmap
import os
import secrets
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MODEL_SUFFIX = "_by_reference"
"""Of the model that takes references. A server has it only where this route is open."""
INPUT = "references"
"""INT64 (B, WORDS): for each frame, a `SegmentId` and then its offset, height and width."""
WORDS = 7
LARGEST_SEGMENT = 1 << 30


class SegmentId(NamedTuple):
    pid: int
    descriptor: int
    secret_high: int
    secret_low: int

    @property
    def name(self) -> str:
        return f"boxcar-frames-{self.secret_high:x}-{self.secret_low:x}"

    @property
    def path(self) -> Path:
        return Path(f"/proc/{self.pid}/fd/{self.descriptor}")


class Segment:
    """The client's side. Write packed RGB frames into `memory`, and leave them until the answer comes."""

    def __init__(self, nbytes: int) -> None:
        unopened = SegmentId(os.getpid(), -1, secrets.randbits(63), secrets.randbits(63))
        descriptor = os.memfd_create(unopened.name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, descriptor)
        os.fchmod(descriptor, 0o600)
        os.posix_fallocate(descriptor, 0, nbytes)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        self.id = unopened._replace(descriptor=descriptor)
        self.memory = np.frombuffer(mmap.mmap(descriptor, nbytes), np.uint8)

    def references(self, frames: Sequence[tuple[int, int, int]]) -> NDArray[np.int64]:
        """The input for frames that are each given as offset, height and width."""
        return np.array([(*self.id, *frame) for frame in frames], np.int64)
