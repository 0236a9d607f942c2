"""Memory that this process and a server on the same machine both map."""

import mmap
import os
import re
import secrets
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from boxcar.contract.cuda import cupy
from boxcar.contract.errors import BoxcarError
from boxcar.transport.gpu_frames import GpuFrame
from boxcar.transport.link import CudaHandle, Link
from boxcar.transport.payloads import Payload, PixelPayload

SHM_FOLDER = Path("/dev/shm")

_ours: WeakValueDictionary[str, object] = WeakValueDictionary()


def is_orphan(name: str) -> bool:
    """Whether a region that a server on this machine lists has been left behind by its maker."""
    if (made_by := re.fullmatch(rf"{_prefix()}_(\d+)_[0-9a-f]+", name)) is None:
        return False
    return name not in _ours if int(made_by[1]) == os.getpid() else not Path("/proc", made_by[1]).exists()


def _new_name(region: object) -> str:
    name = f"{_prefix()}_{os.getpid()}_{secrets.token_hex(16)}"
    _ours[name] = region
    return name


def _prefix() -> str:
    """A process id means nothing outside its namespace, as in another container."""
    return f"boxcar_{Path('/proc/self/ns/pid').stat().st_ino}"


class SystemRegion:
    """A region that is registered with a server.

    Its name cannot be guessed, so a server that opens it has proved that it sees our /dev/shm. The
    file is unlinked as soon as both sides have mapped it, so that no crash can leave it behind.
    """

    is_new = True

    def __init__(self, link: Link, nbytes: int, deadline: float) -> None:
        self.name, self.nbytes = _new_name(self), nbytes
        path = SHM_FOLDER / self.name
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, nbytes)  # a full /dev/shm fails here, not by SIGBUS later
            self._memory = np.frombuffer(mmap.mmap(descriptor, nbytes), np.uint8)
            link.register(self.name, nbytes, None, deadline)
        finally:
            os.close(descriptor)
            path.unlink()

    def fill(self, payload: Payload) -> None:
        payload.write_to(self._memory)


class CudaRegion:
    """GPU memory that is registered with a server. It is freed with this object."""

    is_new = True

    def __init__(self, link: Link, nbytes: int, device_id: int, deadline: float) -> None:
        self.name, self.nbytes = _new_name(self), nbytes
        try:
            with cupy().cuda.Device(device_id):
                allocation = cupy().cuda.Memory(nbytes)  # not from CuPy's pool: a handle shares all of one
                self._memory = cupy().ndarray((nbytes,), np.uint8, cupy().cuda.MemoryPointer(allocation, 0))
                self._stream = cupy().cuda.Stream(non_blocking=True)
                handle = CudaHandle(bytes(cupy().cuda.runtime.ipcGetMemHandle(allocation.ptr)), device_id)
        except cupy().cuda.runtime.CUDARuntimeError as error:
            raise BoxcarError(f"CUDA cannot share memory on GPU {device_id}: {error}") from error
        link.register(self.name, nbytes, handle, deadline)

    def fill(self, payload: Payload) -> None:
        assert isinstance(payload, PixelPayload), "Triton reads files on the host"
        with cupy().cuda.Device(self._memory.device.id), self._stream:
            rows = self._memory[: payload.nbytes].reshape(payload.shape)
            for index, frame in enumerate(payload.frames):
                if isinstance(frame, GpuFrame):
                    rows[index] = frame.on_device()
                else:
                    rows[index].set(payload.packed(index))
            self._stream.synchronize()  # the server reads as soon as it has the request


Region = SystemRegion | CudaRegion
