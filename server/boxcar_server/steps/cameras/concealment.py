"""Noticing that NVDEC has concealed damage in a picture.

PyNvVideoCodec reads the decoder's status, but only passes it to `printf`, on the thread that decodes.
So C's standard output is replaced by a stream that notes which thread wrote that line.
"""

import atexit
import ctypes
import functools
import os
import threading

_REPORT = b"Decode Error occurred"
_UNBUFFERED, _UNLOCKED = 2, 2
_Write = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)

_reporters: set[int] = set()


class _CookieFunctions(ctypes.Structure):
    _fields_ = (("read", _Write), ("write", _Write), ("seek", ctypes.c_void_p), ("close", ctypes.c_void_p))


@functools.cache
def listen() -> None:
    libc = ctypes.CDLL(None)
    libc.fopencookie.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fopencookie(None, b"w", _CookieFunctions(write=_WRITE)))
    libc.setvbuf(stream, None, _UNBUFFERED, 0)
    # A writer waits for the interpreter's lock, so it may hold no other.
    libc.__fsetlocking(stream, _UNLOCKED)
    stdout = ctypes.c_void_p.in_dll(libc, "stdout")
    atexit.register(setattr, stdout, "value", stdout.value)
    stdout.value = stream.value


def was_reported() -> bool:
    """Whether this thread has decoded a damaged picture since it last asked."""
    reported = threading.get_ident() in _reporters
    _reporters.discard(threading.get_ident())
    return reported


def _write(_cookie: int, address: int, size: int) -> int:
    if _REPORT in (text := ctypes.string_at(address, size)):
        _reporters.add(threading.get_ident())
        return size
    return os.write(1, text)


_WRITE = _Write(_write)
"""C holds only its address, so it has to live as long as the process."""
