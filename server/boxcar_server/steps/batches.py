"""A step whose requests come in batches from Triton's queue."""

import time
from pathlib import Path

from boxcar_server.arrays import cupy
from boxcar_server.layout import ROLE_PARAMETER
from boxcar_server.runtime.memory import give_back_stacks
from boxcar_server.runtime.slots import open_slots, slot_count
from boxcar_server.spec import Spec
from boxcar_server.steps.jobs import Requests
from boxcar_server.steps.kinds import KINDS, Config
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.workers import Workers


class Batches:
    def __init__(self, spec: Spec, folder: Path, config: Config, metrics: Metrics, gpu: int) -> None:
        if spec.device == "gpu":
            cupy().cuda.Device(gpu).use()
            give_back_stacks()
        self._metrics = metrics
        self._step = KINDS[config["parameters"][ROLE_PARAMETER]["string_value"]](spec, config, metrics)
        processes = spec.serving.instance_count
        slots = open_slots(spec, folder, self._step.program, slot_count(spec), processes=processes)
        self._workers = Workers(self._step, slots, metrics)
        self._workers.prepare_for_files()

    def execute(self, requests: Requests) -> None:
        """Hand the requests to a slot, which answers them later. Triton's queue holds the next ones."""
        started = time.perf_counter()
        jobs = self._step.read(requests)
        self._metrics.add(read=time.perf_counter() - started)
        if not jobs:
            return
        # A lone frame is answered without a change of thread. Under load, frames do not come alone.
        if len(requests) == jobs[0].work.size == 1 and self._workers.are_idle:
            requests[0][1].return_from_execute()
            self._workers.finish_now(jobs)
        else:
            self._workers.take(jobs)
        self._step.wait_for_room()

    def close(self) -> None:
        self._workers.close()
        self._step.close()
