"""Our metrics, beside Triton's on its metrics port."""

import ctypes
import threading
from typing import Any

import triton_python_backend_utils as triton

_COUNTERS = {
    "frames": "Frames answered",
    "detections": "Detections returned",
    "candidate_cap_hits": "Frames with more candidates than limits.max_candidates",
    "refused_requests": "Requests refused as invalid",
    "decoded_packets": "Packets of video that the server decoded",
    "cpu_decoded_packets": "Those of them that it decoded on the CPU",
    "host_inputs": "Inputs from another step that came in host memory and had to be uploaded",
}
_PUBLISH_EVERY_S = 0.25


class Metrics:
    """Each update of a Triton metric is a round trip to the server, so a thread publishes sums."""

    def __init__(self, model: str, role: str) -> None:
        self._families: list[Any] = []
        self._metrics = {
            name: self._family(f"{name}_total", text).Metric(labels={"model": model})
            for name, text in _COUNTERS.items()
        }
        held = self._family("requests_in_flight", "Requests that a step has yet to answer", "GAUGE")
        self._metrics["requests_in_flight"] = held.Metric(labels={"model": model})
        seconds = self._family("stage_seconds_total", "Time spent, by stage")
        for name, stage in {"read": "read", "run": role, "answer": "answer"}.items():
            self._metrics[name] = seconds.Metric(labels={"model": model, "stage": stage})
        # Deleting a metric frees its series under every other process that shares it, as a newer
        # generation of this step does. So ours are never deleted, not even when Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([*self._metrics.values(), *self._families]))
        self._unpublished: dict[str, float] = dict.fromkeys(self._metrics, 0)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_publishing, daemon=True)
        self._thread.start()

    def add(self, **amounts: float) -> None:
        """To counters, to `requests_in_flight`, or to the seconds of `read`, `run` and `answer`."""
        with self._lock:
            for name, amount in amounts.items():
                self._unpublished[name] += amount

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._publish()  # Other processes add to the same gauge, and may outlive this one.

    def _family(self, name: str, text: str, kind: str = "COUNTER") -> Any:
        family = triton.MetricFamily(f"boxcar_{name}", text, getattr(triton.MetricFamily, kind))
        self._families.append(family)
        return family

    def _keep_publishing(self) -> None:
        while not self._closed.wait(_PUBLISH_EVERY_S):
            self._publish()

    def _publish(self) -> None:
        with self._lock:
            amounts, self._unpublished = self._unpublished, dict.fromkeys(self._metrics, 0)
        for name, amount in amounts.items():
            if amount:
                self._metrics[name].increment(amount)
