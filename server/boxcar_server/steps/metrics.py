"""Our counters, beside Triton's on its metrics port."""

import threading
from typing import Any

import triton_python_backend_utils as triton

_COUNTERS = {
    "boxcar_frames_total": "Frames answered",
    "boxcar_detections_total": "Detections returned",
    "boxcar_candidate_cap_hits_total": "Frames with more candidates than limits.max_candidates",
    "boxcar_refused_requests_total": "Requests refused as invalid",
    "boxcar_host_inputs_total": "Inputs from another step that came in host memory and had to be uploaded",
}
_SECONDS = "boxcar_stage_seconds_total"
_PUBLISH_EVERY_S = 0.25


class Metrics:
    """Each update of a Triton metric is a round trip to the server, so a thread publishes sums."""

    def __init__(self, model: str, stages: tuple[str, ...]) -> None:
        self.totals: dict[str, float] = dict.fromkeys((*_COUNTERS, *stages), 0)
        """Add to these, by counter or by stage."""
        self._published = dict(self.totals)
        self._metrics: dict[str, Any] = {}
        self._families = {
            name: triton.MetricFamily(name=name, description=text, kind=triton.MetricFamily.COUNTER)
            for name, text in {**_COUNTERS, _SECONDS: "Time spent, by stage"}.items()
        }
        for name in _COUNTERS:
            self._metrics[name] = self._families[name].Metric(labels={"model": model})
        for stage in stages:
            self._metrics[stage] = self._families[_SECONDS].Metric(labels={"model": model, "stage": stage})
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._metrics.clear()  # Triton needs the metrics gone before their families
        self._families.clear()

    def _publish(self) -> None:
        while not self._closed.wait(_PUBLISH_EVERY_S):
            for name, metric in self._metrics.items():
                total = self.totals[name]
                if total > self._published[name]:
                    metric.increment(total - self._published[name])
                    self._published[name] = total
