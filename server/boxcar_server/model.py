"""The Triton model behind every Python step. Built repositories import it by this name, for good."""

import json
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from boxcar_server.arrays import cupy
from boxcar_server.layout import ROLE_PARAMETER
from boxcar_server.runtime.slots import open_slots, slot_count
from boxcar_server.spec import SPEC_FILE
from boxcar_server.spec.file import read_spec
from boxcar_server.steps.kinds import KINDS
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.replies import Reply
from boxcar_server.steps.workers import Workers

__all__ = ["TritonPythonModel"]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # The spec sets that limit.
        folder = Path(args["model_repository"]) / args["model_version"]
        config, spec = json.loads(args["model_config"]), read_spec(folder / SPEC_FILE)
        role = config["parameters"][ROLE_PARAMETER]["string_value"]
        if spec.device == "gpu":
            cupy().cuda.Device(int(args["model_instance_device_id"])).use()
        self._metrics = Metrics(spec.name, role)
        self._step = KINDS[role](spec, config, self._metrics)
        slots = open_slots(spec, folder, self._step.program, slot_count(spec))
        self._workers = Workers(self._step, slots, self._metrics)

    def execute(self, requests: Sequence[Any]) -> None:
        """Hand the requests to a slot, which answers them later. Triton's queue holds the next ones."""
        started = time.perf_counter()
        jobs = self._step.read([(request, Reply(request, self._metrics)) for request in requests])
        self._metrics.add(read=time.perf_counter() - started)
        if jobs:
            self._workers.take(jobs)
            self._step.wait_for_room()

    def finalize(self) -> None:
        self._workers.close()
        self._step.close()
        self._metrics.close()
