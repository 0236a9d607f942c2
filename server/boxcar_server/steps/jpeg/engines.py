"""JPEGs on a GPU's JPEG engines, through nvJPEG's C interface.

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
from boxcar_server.arrays import Array, cupy
from boxcar_server.runtime.memory import Block
from boxcar_server.steps.files import ImageFile

_HARDWARE, _INTERLEAVED_RGB, _ARCH_MISMATCH = 3, 5, 7
_INTERPOLATED_COLOUR = 1 << 5
"""As libjpeg does it."""
_SUBSAMPLINGS = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0", 3: "4:4:0", 6: "grey"}
_IMAGE = np.dtype([("address", np.uintp, 4), ("pitch", np.uintp, 4)])
_SMALLEST_BLOCK = 8 << 20


class NoEngines(Exception):
    """Only some data-centre GPUs have them."""


class Engines:
    def __init__(self, stream: Any) -> None:
        self._quick, self._slow = _libraries()
        self._stream, self._block = stream, Block(_SMALLEST_BLOCK)
        self._handle, self._state, self._header = c_void_p(), c_void_p(), c_void_p()
        status = self._slow.nvjpegCreateEx(_HARDWARE, None, None, _INTERPOLATED_COLOUR, byref(self._handle))
        if status == _ARCH_MISMATCH:
            raise NoEngines
        if status := (
            status
            or self._slow.nvjpegJpegStateCreate(self._handle, byref(self._state))
            or self._slow.nvjpegJpegStreamCreate(self._handle, byref(self._header))
            # However little is asked for, nvJPEG then keeps its own buffers between batches.
            or self._slow.nvjpegDecodeBatchedPreAllocate(
                self._handle, self._state, 1, 1, 1, 0, _INTERLEAVED_RGB
            )
        ):
            raise RuntimeError(f"nvJPEG returned status {status}")

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Return (H, W, 3) frames as they are stored, and None for each file that is refused.

        The frames lie in memory that the next call writes to.
        """
        taken = {at: file for at, file in enumerate(files) if self._suits(file)}
        frames = dict(zip(taken, self._run(list(taken.values())), strict=False)) if taken else {}
        return [frames.get(at) for at in range(len(files))]

    def _suits(self, file: ImageFile) -> bool:
        """nvJPEG must agree with Pillow on the size, since it writes by its own."""
        quick, header = self._quick, self._header
        width, height, subsampling, is_unsupported = c_int(), c_int(), c_int(), c_int(1)
        failed = (
            quick.nvjpegJpegStreamParseHeader(self._handle, file.data, c_size_t(len(file.data)), header)
            or quick.nvjpegJpegStreamGetFrameDimensions(header, byref(width), byref(height))
            or quick.nvjpegJpegStreamGetChromaSubsampling(header, byref(subsampling))
            or quick.nvjpegDecodeBatchedSupported(self._handle, header, byref(is_unsupported))
        )
        is_same = (width.value, height.value) == file.header.size
        return not (failed or is_unsupported.value) and is_same and subsampling.value in _SUBSAMPLINGS

    def _run(self, files: Sequence[ImageFile]) -> list[Array]:
        """One damaged file, or a lack of memory, fails them all, and then there is no frame."""
        cp, count = cupy(), len(files)
        self._stream.synchronize()  # The last batch may still be using nvJPEG's buffers.
        try:
            places = self._block.carve([3 * file.pixels for file in files])
        except cp.cuda.runtime.CUDARuntimeError:
            return []
        images = np.zeros(count, _IMAGE)
        images["address"][:, 0] = [place.ptr for place in places]
        images["pitch"][:, 0] = [3 * file.header.width for file in files]
        failed = self._quick.nvjpegDecodeBatchedInitialize(
            self._handle, self._state, count, 1, _INTERLEAVED_RGB
        ) or self._slow.nvjpegDecodeBatched(
            self._handle,
            self._state,
            (c_char_p * count)(*(file.data for file in files)),
            (c_size_t * count)(*(len(file.data) for file in files)),
            c_void_p(images.ctypes.data),
            c_void_p(self._stream.ptr),
        )
        pairs = () if failed else zip(files, places, strict=True)
        return [cp.ndarray((header.height, header.width, 3), "uint8", place) for (_, header), place in pairs]


@functools.cache
def _libraries() -> tuple[Any, Any]:
    """Calls through the first keep the interpreter's lock, and calls through the second give it up."""
    return ctypes.PyDLL(library_file("nvjpeg")), ctypes.CDLL(library_file("nvjpeg"))
