"""The Triton model behind every Python step. Built repositories import it by this name, for good."""

import json
import os
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton
from PIL import Image

from boxcar.contract import wire
from boxcar_server.arrays import Array, cupy, is_cuda_error, on_host
from boxcar_server.layout import ROLE_PARAMETER, steps_of
from boxcar_server.ops.table import FLAGS
from boxcar_server.runtime.runners import GpuRunner, runner_for
from boxcar_server.spec import SPEC_FILE
from boxcar_server.spec.file import read_spec
from boxcar_server.stages.results import answer
from boxcar_server.stages.stage import PASSED, TABLE, Tensors
from boxcar_server.steps.intake import FrameReader, Job, read_tensors
from boxcar_server.steps.jpeg import JpegDecoder
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.tensors import to_tensor

__all__ = ["TritonPythonModel"]

_LAST_ANSWER_S = 0.2


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # the spec sets that limit
        folder = Path(args["model_repository"]) / args["model_version"]
        role = json.loads(args["model_config"])["parameters"][ROLE_PARAMETER]["string_value"]
        self._spec = spec = read_spec(folder / SPEC_FILE)
        self._step = step = next(step for step in steps_of(spec) if step.role == role)
        if spec.device == "gpu":
            cupy().cuda.Device(int(args["model_instance_device_id"])).use()
        self._runner = runner_for(spec, folder, step)
        self._read = FrameReader(spec, self._jpeg_decoder()) if step.takes_frames else read_tensors
        self._metrics = Metrics(spec.name, ("read", role, "answer"))

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        try:
            return self._execute(requests)
        except Exception as error:
            if not is_cuda_error(error):
                raise
            # Most CUDA errors stick to their process. Ending it turns the server's health red.
            triton.Logger.log_error(f"{self._spec.name} stops after a CUDA error: {error}")
            threading.Timer(_LAST_ANSWER_S, os._exit, [1]).start()
            return [_failure(f"the GPU failed: {error}", triton.TritonError.UNAVAILABLE) for _ in requests]

    def finalize(self) -> None:
        self._metrics.close()

    def _execute(self, requests: Sequence[Any]) -> list[Any]:
        started = time.perf_counter()
        outcomes = self._read(requests)
        jobs = [job for job in outcomes if isinstance(job, Job)]
        read = time.perf_counter()
        outputs = self._run(jobs) if jobs else {}
        ran = time.perf_counter()
        answers = self._split(jobs, outputs)
        responses = [
            triton.InferenceResponse([to_tensor(name, array) for name, array in next(answers).items()])
            if isinstance(outcome, Job)
            else _failure(str(outcome), triton.TritonError.INVALID_ARG)
            for outcome in outcomes
        ]
        totals = self._metrics.totals
        totals["boxcar_refused_requests_total"] += len(outcomes) - len(jobs)
        totals["read"] += read - started
        totals[self._step.role] += ran - read
        totals["answer"] += time.perf_counter() - ran
        return responses

    def _run(self, jobs: Sequence[Job]) -> Tensors:
        feeds = {name: [job.tensors[name] for job in jobs] for name in jobs[0].tensors}
        outputs = self._runner.run(feeds, [frame for job in jobs for frame in job.frames])
        totals = self._metrics.totals
        if self._spec.device == "gpu":
            inputs = (part for name, parts in feeds.items() if name != TABLE for part in parts)
            totals["boxcar_host_inputs_total"] += sum(map(on_host, inputs))
        if self._step.answers:
            frames, cap = sum(map(len, feeds[TABLE])), self._spec.limits.max_candidates
            totals["boxcar_frames_total"] += frames
            totals["boxcar_detections_total"] += sum(outputs[wire.COUNT][:frames].tolist())
            totals["boxcar_candidate_cap_hits_total"] += sum(
                n > cap for n in outputs[PASSED][:frames].tolist()
            )
        return outputs

    def _split(self, jobs: Sequence[Job], outputs: Tensors) -> Iterator[dict[str, Array]]:
        """Each request's own rows of the batch."""
        stop = 0
        for job in jobs:
            start, stop = stop, stop + len(next(iter(job.tensors.values())))
            if self._step.answers:
                yield answer(outputs, start, stop, int(job.tensors[TABLE][0, FLAGS]))
            else:
                rows = {name: array[start:stop] for name, array in outputs.items()}
                yield {**rows, **job.tensors} if self._step.takes_frames else rows

    def _jpeg_decoder(self) -> JpegDecoder | None:
        if not isinstance(self._runner, GpuRunner):
            return None
        try:
            return JpegDecoder(self._runner.stream)
        except (ImportError, RuntimeError) as error:
            triton.Logger.log_warn(
                f"JPEGs will be decoded on the CPU, since nvImageCodec cannot start: {error}"
            )
            return None


def _failure(message: str, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(message, code))
