"""Frames divided into the requests that one model accepts, and its answers turned back."""

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boxcar.contract import wire
from boxcar.contract.geometry import Region
from boxcar.contract.images import check_pixels, open_image, upright_size
from boxcar.results.detections import Detections, unpack
from boxcar.transport.frames import File, Frame
from boxcar.transport.gpu_frames import GpuFrame
from boxcar.transport.link import Outputs
from boxcar.transport.payloads import FilePayload, Payload, PixelPayload
from boxcar.transport.pixels import Size, shrunk_size

if TYPE_CHECKING:
    from boxcar.contract.references import Segment

MAX_REQUEST_BYTES = 63 << 20
"""Triton takes HTTP bodies of up to 64 MiB. A frame that is larger than this travels alone."""


@dataclass(slots=True)
class Job:
    """One frame, from the call that gave it until its future is done."""

    frame: Frame
    given: Any
    """The frame as the caller passed it."""
    future: Future[Detections] = field(default_factory=Future)
    size_hw: Size = (0, 0)
    """Of the upright frame as it was given. A file's is known once it has been read."""
    roi: Region | None = None
    """Pixels are cut to it here, so that only that part travels. The server cuts files."""

    def __post_init__(self) -> None:
        if not isinstance(self.frame, File):
            self.size_hw = self.frame.shape[0], self.frame.shape[1]
        if self.roi and not isinstance(self.frame, File):
            x1, y1, x2, y2 = self.roi = self.roi.within(*self.size_hw)
            self.frame = self.frame[y1:y2, x1:x2]

    @property
    def region(self) -> Region:
        """The part of the frame that the network sees."""
        return self.roi or Region(0, 0, *self.size_hw[::-1])


class Answer(NamedTuple):
    """The outputs for some of a batch's frames."""

    rows: Sequence[int]
    outputs: Outputs


@dataclass(slots=True)
class Batch:
    """The frames of one request: all files, or all pixels."""

    info: wire.ModelInfo
    jobs: list[Job] = field(default_factory=list)
    sent_hw: list[Size] = field(default_factory=list)
    """The size at which each frame travels. Files have none."""
    nbytes: int = 0
    segment: "Segment | None" = None
    """Where `stage` put the frames."""

    @property
    def roi(self) -> Region | None:
        """What the server is to cut the frames to."""
        return None if self.sent_hw else self.jobs[0].roi

    def load(self) -> Payload:
        if not self.sent_hw:
            return FilePayload([_read(job, self.info) for job in self.jobs])
        for size in self.sent_hw:
            check_pixels(*size, max_pixels=self.info.max_pixels)
        return self._pixels()

    def stage(self, segment: "Segment | None") -> None:
        """Copy host frames now, as they will travel, so that the caller may fill its buffers again."""
        memory = np.empty(self.nbytes, np.uint8) if segment is None else segment.memory
        for job, view in zip(self.jobs, self._pixels().write_to(memory), strict=True):
            job.frame = view
        self.segment = segment

    def halves(self) -> list["Batch"]:
        middle = len(self.jobs) // 2
        parts = slice(middle), slice(middle, None)
        return [Batch(self.info, self.jobs[part], self.sent_hw[part]) for part in parts]

    def detections(self, answer: Answer) -> list[tuple[Job, Detections]]:
        jobs = [self.jobs[row] for row in answer.rows]
        sent = [(self.sent_hw[row], self.jobs[row].region) for row in answer.rows if self.sent_hw]
        sizes_hw, pictures = [job.size_hw for job in jobs], [job.given for job in jobs]
        found = unpack(answer.outputs, self.info, sizes_hw, pictures, sent)
        return list(zip(jobs, found, strict=True))

    def _pixels(self) -> PixelPayload:
        frames = [job.frame for job in self.jobs if not isinstance(job.frame, File)]
        return PixelPayload(frames, self.sent_hw, self.segment)


def plan(jobs: Iterable[Job], info: wire.ModelInfo, *, shrink: bool, mix_sizes: bool) -> list[Batch]:
    """Group frames within the model's and Triton's limits. Only references can mix host frames' sizes."""
    batches: list[Batch] = []
    filling: dict[Hashable, Batch] = {}
    for job in jobs:
        frame, size = job.frame, None
        if isinstance(frame, File):
            group: Hashable = File, job.roi
            nbytes = frame.nbytes
        else:
            size = frame.shape[0], frame.shape[1]
            if isinstance(frame, GpuFrame):
                group = size, frame.device_id
            else:
                size = shrunk_size(info.canvas, *size) if shrink else size
                group = None if mix_sizes else size
            nbytes = size[0] * size[1] * 3
        batch = filling.get(group)
        if batch is None or len(batch.jobs) == info.max_batch or batch.nbytes + nbytes > MAX_REQUEST_BYTES:
            batch = filling[group] = Batch(info)
            batches.append(batch)
        batch.jobs.append(job)
        batch.nbytes += nbytes
        if size:
            batch.sent_hw.append(size)
    return batches


def _read(job: Job, info: wire.ModelInfo) -> bytes:
    file = job.frame
    assert isinstance(file, File), "files and pixels never share a batch"
    content = file.read(info.max_bytes)
    job.size_hw = upright_size(open_image(content, max_pixels=info.max_pixels))
    return content
