"""nvJPEG's C interface to a GPU's JPEG engines.

nvImageCodec can drive them too. But it allocates each frame anew and passes the interpreter's lock
back and forth for each, and under load that costs more than the decoding.
"""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from boxcar.contract.cuda import library_file
from boxcar_server.steps.jpeg.blanks import Layout

_HARDWARE, _INTERLEAVED_RGB, _ARCH_MISMATCH = 3, 5, 7
_INTERPOLATED_COLOUR = 1 << 5
"""As libjpeg does it."""
_LUMA_BLOCKS = {0: (1, 1), 1: (2, 1), 2: (2, 2), 3: (1, 2), 6: None}
"""By nvJPEG's number for each subsampling that the engines take."""
_IMAGE = np.dtype([("address", np.uintp, 4), ("pitch", np.uintp, 4)])


class NoEngines(Exception):
    """Only some GPUs have them."""


class Session:
    """It decodes one batch at a time, through buffers of its own."""

    def __init__(self) -> None:
        self._quick, self._slow = _libraries()
        self._handle, self._state, self._header = c_void_p(), c_void_p(), c_void_p()
        status = self._slow.nvjpegCreateEx(_HARDWARE, None, None, _INTERPOLATED_COLOUR, byref(self._handle))
        if status == _ARCH_MISMATCH:
            raise NoEngines
        if status := (
            status
            or self._slow.nvjpegJpegStateCreate(self._handle, byref(self._state))
            or self._slow.nvjpegJpegStreamCreate(self._handle, byref(self._header))
            # However little is asked for, nvJPEG then keeps its buffers between batches.
            or self._slow.nvjpegDecodeBatchedPreAllocate(
                self._handle, self._state, 1, 1, 1, 0, _INTERLEAVED_RGB
            )
        ):
            self.close()
            raise RuntimeError(f"nvJPEG returned status {status}")

    def layout_of(self, jpeg: bytes) -> Layout | None:
        """Return None for a file that the engines do not take."""
        quick, header = self._quick, self._header
        width, height, subsampling, is_unsupported = c_int(), c_int(), c_int(), c_int(1)
        failed = (
            quick.nvjpegJpegStreamParseHeader(self._handle, jpeg, c_size_t(len(jpeg)), header)
            or quick.nvjpegJpegStreamGetFrameDimensions(header, byref(width), byref(height))
            or quick.nvjpegJpegStreamGetChromaSubsampling(header, byref(subsampling))
            or quick.nvjpegDecodeBatchedSupported(self._handle, header, byref(is_unsupported))
        )
        if failed or is_unsupported.value or subsampling.value not in _LUMA_BLOCKS:
            return None
        return Layout(width.value, height.value, _LUMA_BLOCKS[subsampling.value])

    def decode(
        self, jpegs: Sequence[bytes], layouts: Sequence[Layout], places: Sequence[Any], stream: Any
    ) -> bool:
        """Return whether it worked. One damaged file can fail them all.

        Work on the stream then writes RGB to the places. It has to end before the next call.
        """
        count, session = len(jpegs), (self._handle, self._state)
        images = np.zeros(count, _IMAGE)
        images["address"][:, 0] = [place.ptr for place in places]
        images["pitch"][:, 0] = [3 * layout.width for layout in layouts]
        return not (
            self._quick.nvjpegDecodeBatchedInitialize(*session, count, 1, _INTERLEAVED_RGB)
            or self._slow.nvjpegDecodeBatched(
                *session,
                (c_char_p * count)(*jpegs),
                (c_size_t * count)(*map(len, jpegs)),
                c_void_p(images.ctypes.data),
                c_void_p(stream.ptr),
            )
        )

    def close(self) -> None:
        for kind, part in {"JpegStream": self._header, "JpegState": self._state, "": self._handle}.items():
            if part:
                getattr(self._slow, f"nvjpeg{kind}Destroy")(part)


@functools.cache
def _libraries() -> tuple[Any, Any]:
    """Calls through the first keep the interpreter's lock, and calls through the second give it up."""
    return ctypes.PyDLL(library_file("nvjpeg")), ctypes.CDLL(library_file("nvjpeg"))
