"""Uploading straight from the shared memory in which Triton hands host tensors to a Python model."""

from pathlib import Path
from typing import Any

import numpy as np

from boxcar_server.arrays import Array, cupy

_SMALLEST_TENSOR, _LARGEST_REGION = 64 << 10, 256 << 20


class PinnedInputs:
    """Keeps that region pinned. An upload from pageable memory would first copy every frame on the CPU.

    Triton maps the region anew when it grows, and keeps the old mappings for the life of the process.
    """

    def __init__(self) -> None:
        self._region = range(0)
        self._pinned = False

    def view(self, tensor: Any) -> Array:
        """A host tensor's data, valid during this `execute`. Call it while no upload is under way."""
        if tensor.as_numpy().nbytes < _SMALLEST_TENSOR:
            return tensor.as_numpy()
        array = np.from_dlpack(tensor)  # as_numpy() is a private copy
        if array.ctypes.data not in self._region:
            self._pin(_mapping_of(array.ctypes.data))
        return array

    def _pin(self, region: range) -> None:
        runtime = cupy().cuda.runtime
        if self._pinned:
            runtime.hostUnregister(self._region.start)
        self._region, self._pinned = region, False
        if len(region) <= _LARGEST_REGION:
            try:
                runtime.hostRegister(region.start, len(region), 0)
            except runtime.CUDARuntimeError:
                return  # some systems cannot pin shared memory; uploads then work as they would without
            self._pinned = True


def _mapping_of(address: int) -> range:
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    mappings = (range(*(int(bound, 16) for bound in line.split()[0].split(b"-"))) for line in lines)
    return next(mapping for mapping in mappings if address in mapping)
