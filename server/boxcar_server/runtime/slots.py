"""Opening the slots of one process, which share its networks' weights."""

from pathlib import Path

from boxcar_server.arrays import cupy
from boxcar_server.runtime.cpu_slot import CpuSlot
from boxcar_server.runtime.gpu_slot import GpuSlot
from boxcar_server.runtime.networks import SharedNetworks
from boxcar_server.runtime.slot import Program, Slot
from boxcar_server.spec import Spec

_SHARE_OF_GPU = 1 / 4
"""What a step's slots may take between all its processes, unless `serving.slots` asks for more."""


def slot_count(spec: Spec) -> int:
    """Of each process. While one slot is filled and another is answered, a third keeps the GPU busy."""
    useful = 1 if spec.device == "cpu" else 3 if spec.topology == "fused" else 2
    return spec.serving.slots or useful


def open_slots(spec: Spec, folder: Path, program: Program, count: int, *, processes: int = 1) -> list[Slot]:
    """Up to `count` slots on the current device, for the caller to close. `folder` holds the networks.

    So many `processes` of the step share that device.
    """
    networks = SharedNetworks(spec, folder)
    if spec.device != "gpu":
        return [CpuSlot(program, networks.load) for _ in range(count)]
    first = GpuSlot(spec, program, networks.load)
    if spec.serving.slots is None:
        room = cupy().cuda.Device().mem_info[1] * _SHARE_OF_GPU / processes
        count = min(count, int(room // first.nbytes))
    # Further slots are for a heavy load, and that fills its batches.
    only_full = networks.any_loaded
    return [first, *(GpuSlot(spec, program, networks.load, only_full=only_full) for _ in range(count - 1))]
