"""Where a server spent its time, from two readings of its metrics."""

import http.client
import time
import urllib.request
from collections import Counter
from dataclasses import dataclass
from typing import get_args
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from boxcar import BoxcarError
from boxcar_server.layout import Role

_PUBLISHED_S = 0.3
"""The steps publish their counters four times a second."""
_PHASES = {"queue": "queue", "input": "compute_input", "infer": "compute_infer", "output": "compute_output"}

Counters = Counter[tuple[str, str, str]]
"""By metric, model and stage."""


@dataclass(frozen=True)
class StepTimes:
    mean_batch: float
    triton_ms: dict[str, float]
    """Queue, input, infer and output, as the mean request saw them. The last three are its whole batch's."""


@dataclass(frozen=True)
class ServerTimes:
    steps: dict[str, StepTimes]
    stage_ms: dict[str, float]
    """For one batch, in our own code, which is part of Triton's infer. Read and answer add up all steps."""
    host_inputs: int
    """Tensors between steps that overflowed the CUDA pool."""


def read_counters(metrics_url: str, *, after_load: bool = False) -> Counters:
    time.sleep(_PUBLISHED_S * after_load)
    if not urlsplit(metrics_url).path.strip("/"):
        metrics_url = metrics_url.rstrip("/") + "/metrics"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(metrics_url, timeout=10) as response:
            return parse_counters(response.read().decode())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise BoxcarError(
            f"cannot read metrics at {metrics_url} ({error}); Triton's are at http://HOST:8002/metrics"
        ) from error


def parse_counters(text: str) -> Counters:
    counters: Counters = Counter()
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            key = name.removesuffix("_total"), labels.get("model", ""), labels.get("stage", "")
            counters[key] += value  # type: ignore[assignment]
    return counters


def step_times(spent: Counters, model: str) -> StepTimes:
    """`spent` is a later reading less an earlier one."""
    requests = spent["nv_inference_request_success", model, ""]
    return StepTimes(
        mean_batch=spent["nv_inference_count", model, ""] / _batches(spent, model),
        triton_ms={
            phase: spent[f"nv_inference_{metric}_duration_us", model, ""] / requests / 1000
            for phase, metric in _PHASES.items()
        },
    )


def server_times(spent: Counters, name: str) -> ServerTimes:
    """Of the detector with this name."""
    batches = {role: count for role in get_args(Role) if (count := _batches(spent, f"{name}_{role}"))}
    if not batches:
        raise BoxcarError(f"the metrics show no work by {name!r}; are they those of the server under load?")
    stages = {"read": max(batches.values()), **batches, "answer": max(batches.values())}
    return ServerTimes(
        steps={role: step_times(spent, f"{name}_{role}") for role in batches},
        stage_ms={
            stage: seconds / count * 1000
            for stage, count in stages.items()
            if (seconds := spent["boxcar_stage_seconds", name, stage])
        },
        host_inputs=int(spent["boxcar_host_inputs", name, ""]),
    )


def _batches(spent: Counters, model: str) -> float:
    return spent["nv_inference_exec_count", model, ""]
