"""The first step's reading of requests: pixels, files, references and the drop-ins' input."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxcar import InvalidInputError
from boxcar.contract import references, wire
from boxcar_server.arrays import Array, on_host
from boxcar_server.layout import drop_in_input
from boxcar_server.ops.letterbox import shrunk
from boxcar_server.ops.table import cut
from boxcar_server.runtime.gpu_slot import GpuSlot
from boxcar_server.runtime.slot import Slot, Work
from boxcar_server.spec import Spec
from boxcar_server.steps.budget import LARGE_PIXELS, Budget, held_whole, one_at_a_time
from boxcar_server.steps.files import ImageFile, decode_file, open_file
from boxcar_server.steps.jobs import Job, Requests, parameters_of, read_each
from boxcar_server.steps.jpeg import JpegDecoder
from boxcar_server.steps.pinning import PinnedInputs
from boxcar_server.steps.replies import Reply
from boxcar_server.steps.segments import Segments
from boxcar_server.steps.tables import Tables
from boxcar_server.steps.tensors import to_array


class FrameIntake:
    def __init__(self, spec: Spec) -> None:
        self._limits, self._tables = spec.limits, Tables(spec)
        self._pinned = PinnedInputs() if spec.device == "gpu" else None
        self._segments = Segments(pin=spec.device == "gpu")
        self._drop_ins = {drop_in_input(output): output for output in spec.outputs}

    def read(self, requests: Requests) -> list[Job]:
        """Files are only checked here, from their headers."""
        return read_each(requests, functools.partial(self._read, Budget(self._limits)))

    def decoder_for(self, slot: Slot) -> Callable[[list[Job]], list[Job]]:
        """The slot's JPEG decoder is opened by the first call, even one with no jobs.

        The driver has 2,048 channels for a GPU, and these decoders share them with those of cameras.
        """
        jpeg = functools.cache(lambda: JpegDecoder(slot.stream) if isinstance(slot, GpuSlot) else None)
        return lambda jobs: self._decode(jpeg(), jobs)

    def close(self) -> None:
        self._segments.close()

    def _read(self, budget: Budget, request: Any, reply: Reply) -> Job:
        inputs = request.inputs()
        if len(inputs) != 1:
            raise InvalidInputError(f"a request carries exactly one input, got {len(inputs)}")
        tensor, name = inputs[0], inputs[0].name()
        drop_in = self._drop_ins.get(name)
        rules = self._tables.rules(parameters_of(request), drop_in)
        if name == wire.ENCODED:
            contents = tensor.as_numpy()[:, 0]
            budget.check_bytes(sum(map(len, contents)))
            files = [open_file(data, self._limits) for data in contents]
            budget.spend([(file.header.height, file.header.width) for file in files])
            return Job(reply, Work(len(files)), files=files, rules=rules)
        if name == references.INPUT:
            frames, borrows = self._segments.frames(tensor.as_numpy()), False
        else:
            frames = list(self._pinned.view(tensor) if self._pinned and tensor.is_cpu() else to_array(tensor))
            borrows = self._pinned is not None  # On the CPU, the array is a private copy.
        sizes_hw = [frame.shape[1:] if drop_in else frame.shape[:2] for frame in frames]
        table = self._tables.for_frames(sizes_hw if drop_in else budget.spend(sizes_hw), rules, drop_in)
        if not drop_in:
            frames = [_as_uploaded(frame, row) for frame, row in zip(frames, table, strict=True)]
        return Job(reply, Work(len(frames), table, frames), borrows, drop_in=drop_in, sizes_hw=sizes_hw)

    def _decode(self, jpeg: JpegDecoder | None, jobs: list[Job]) -> list[Job]:
        """The GPU decodes the JPEGs of all the jobs together, as far as the batch has room for them."""
        files = [file for job in jobs for file in job.files]
        whole = held_whole([file.pixels for file in files])
        together = [file for file, fits in zip(files, whole, strict=True) if fits] if jpeg else []
        ready = dict(zip(map(id, together), jpeg.decode(together), strict=True)) if jpeg else {}
        good = []
        for job in jobs:
            try:
                if job.files:
                    self._fill(job, [ready.get(id(file)) for file in job.files])
                good.append(job)
            except (InvalidInputError, MemoryError) as error:
                job.reply.fail(error)
        return good

    def _fill(self, job: Job, ready: Sequence[Array | None]) -> None:
        if len(whole := [frame for frame in ready if frame is not None]) == len(ready):
            job.sizes_hw = [frame.shape[:2] for frame in whole]
            table = self._tables.for_frames(job.sizes_hw, job.rules, None)
            frames: Sequence[Array] = list(map(cut, whole, table))
        else:
            placed = [self._place(job, *each) for each in zip(job.files, ready, strict=True)]
            job.sizes_hw, rows, frames = zip(*placed, strict=True)
            table = np.stack(rows)
        job.work, job.files = Work(len(frames), table, frames), ()

    def _place(self, job: Job, file: ImageFile, frame: Array | None) -> tuple[tuple[int, int], Array, Array]:
        """A file's upright size, its row of the table, and the pixels to keep."""
        with one_at_a_time(file.pixels if frame is None else 0):
            frame = decode_file(file) if frame is None else frame
            (row,) = self._tables.for_frames([frame.shape[:2]], job.rules, None)
            kept = _as_uploaded(frame, row)
            is_small_part = frame.size > 3 * LARGE_PIXELS and on_host(frame) and kept.size < frame.size
            return frame.shape[:2], row, kept.copy() if is_small_part else kept  # A view would hold it all.


def _as_uploaded(frame: Array, row: Array) -> Array:
    """Cut out the frame's region. A large one on the host is shrunk, so a batch never holds it whole."""
    frame = cut(frame, row)
    return shrunk(frame, row) if frame.size > 3 * LARGE_PIXELS and on_host(frame) else frame
