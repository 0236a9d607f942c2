"""The four kinds of step. Each says how it reads requests, what its slots run, and what it sends on."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boxcar.contract import wire
from boxcar_server import ticket
from boxcar_server.layout import Role, backbone_tensors, frames_ahead
from boxcar_server.ops.table import FLAGS, frames_of
from boxcar_server.runtime.slot import Program, Slot, Work
from boxcar_server.spec import Spec
from boxcar_server.stages.common import letterbox_stage
from boxcar_server.stages.pipeline import after_backbone, backbone_stage, stages_for
from boxcar_server.stages.results import answer
from boxcar_server.stages.stage import PASSED, Tensors
from boxcar_server.steps.admission import Admission, Receipts
from boxcar_server.steps.handover import Handover
from boxcar_server.steps.intake import FrameIntake
from boxcar_server.steps.jobs import Job, Requests, read_each
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.replies import Reply
from boxcar_server.steps.tables import Tables

Config = Mapping[str, Any]
"""The step's Triton config."""


class Step(abc.ABC):
    program: Program

    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        self._spec, self._metrics = spec, metrics

    @abc.abstractmethod
    def read(self, requests: Requests) -> list[Job]:
        """Return the good requests, and answer the others with their errors."""

    @abc.abstractmethod
    def respond(self, job: Job, outputs: Tensors, start: int) -> None:
        """Send the job its rows of a slot's outputs, which begin at `start`."""

    def decoder_for(self, slot: Slot) -> Callable[[list[Job]], list[Job]]:
        """What turns jobs' files into frames for one slot, and leaves out the jobs that fail."""
        return list

    def wait_for_room(self) -> None:
        """Return when the steps that follow can take another batch."""
        return

    def close(self) -> None:
        return

    def _send_detections(self, job: Job, outputs: Tensors, start: int) -> None:
        assert job.work.table is not None
        stop, cap = start + job.work.size, self._spec.limits.max_candidates
        job.reply.send(answer(outputs, start, stop, int(job.work.table[0, FLAGS])))
        self._metrics.add(
            frames=job.work.size,
            detections=sum(outputs[wire.COUNT][start:stop].tolist()),
            candidate_cap_hits=sum(passed > cap for passed in outputs[PASSED][start:stop].tolist()),
        )


class _FirstStep(Step):
    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        super().__init__(spec, config, metrics)
        self._intake = FrameIntake(spec)

    def read(self, requests: Requests) -> list[Job]:
        return self._intake.read(requests)

    def decoder_for(self, slot: Slot) -> Callable[[list[Job]], list[Job]]:
        return self._intake.decoder_for(slot)

    def close(self) -> None:
        self._intake.close()


class Fused(_FirstStep):
    """Frames in, detections out."""

    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        super().__init__(spec, config, metrics)
        self.program = Program(functools.partial(stages_for, spec))

    def respond(self, job: Job, outputs: Tensors, start: int) -> None:
        self._send_detections(job, outputs, start)


class Preprocess(_FirstStep):
    """Frames in, the network's pixels and a ticket for each frame out."""

    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        super().__init__(spec, config, metrics)
        self.program = Program(lambda _: [letterbox_stage(spec)], outputs=backbone_tensors(spec)[0])
        self._words = next(int(each["dims"][0]) for each in config["output"] if each["name"] == ticket.NAME)
        self._admission = Admission(frames_ahead(spec))

    def respond(self, job: Job, outputs: Tensors, start: int) -> None:
        assert job.work.table is not None
        tickets = np.zeros((job.work.size, self._words), np.int32)
        tickets[:, ticket.DROP_IN] = self._spec.outputs.index(job.drop_in) + 1 if job.drop_in else 0
        tickets[:, ticket.RECEIPT] = self._admission.admit(job.work.size)
        tickets[:, ticket.SIZE] = job.sizes_hw
        placements = frames_of(job.work.table)[["placed_height", "placed_width", "top", "left"]]
        tickets[:, ticket.PLACEMENT] = placements.tolist()
        job.reply.send({**_rows(outputs, start, job), ticket.NAME: tickets})

    def wait_for_room(self) -> None:
        self._admission.wait()

    def close(self) -> None:
        super().close()
        self._admission.close()


class Backbone(Step):
    """The network alone."""

    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        super().__init__(spec, config, metrics)
        self.program = Program(lambda load: [backbone_stage(load)], *backbone_tensors(spec))
        self._handover = Handover(spec, config, metrics)

    def read(self, requests: Requests) -> list[Job]:
        return read_each(requests, self._read)

    def respond(self, job: Job, outputs: Tensors, start: int) -> None:
        job.reply.send(_rows(outputs, start, job))

    def _read(self, request: Any, reply: Reply) -> Job:
        tensors = self._handover.tensors(request)
        return Job(reply, Work(len(tensors[self.program.inputs[0].name]), tensors=tensors), borrows=True)


class Postprocess(Step):
    """The network's head and the tickets in, detections out."""

    def __init__(self, spec: Spec, config: Config, metrics: Metrics) -> None:
        super().__init__(spec, config, metrics)
        self.program = Program(functools.partial(after_backbone, spec), inputs=backbone_tensors(spec)[1])
        self._handover, self._tables, self._receipts = (
            Handover(spec, config, metrics),
            Tables(spec),
            Receipts(),
        )

    def read(self, requests: Requests) -> list[Job]:
        return read_each(requests, self._read)

    def respond(self, job: Job, outputs: Tensors, start: int) -> None:
        assert job.tickets is not None
        self._receipts.send(job.tickets[0, ticket.RECEIPT])
        self._send_detections(job, outputs, start)

    def close(self) -> None:
        self._receipts.close()

    def _read(self, request: Any, reply: Reply) -> Job:
        tensors = self._handover.tensors(request)
        tickets = tensors.pop(ticket.NAME)
        table = self._tables.for_tickets(tickets, request.parameters())
        return Job(reply, Work(len(table), table, tensors=tensors), borrows=True, tickets=tickets)


KINDS: dict[Role, Callable[[Spec, Config, Metrics], Step]] = {
    "preprocess": Preprocess,
    "backbone": Backbone,
    "postprocess": Postprocess,
    "fused": Fused,
}


def _rows(outputs: Tensors, start: int, job: Job) -> Tensors:
    return {name: array[start : start + job.work.size] for name, array in outputs.items()}
