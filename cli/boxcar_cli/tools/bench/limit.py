"""What gives out first under a load."""

from boxcar_cli.tools.bench.served import Point

_FULL = 0.85
"""The share of the engine's own rate above which nothing else is worth looking at."""
_HOST_WORK = {
    "copy": "Triton's copies of the frames; on one machine, --transport auto sends them by reference",
    "read": "reading and decoding requests; raise serving.instances",
    "answer": "sending answers; raise serving.instances",
}


def limit_of(point: Point, engine_frames_per_s: float | None) -> str | None:
    """None without the server's metrics. `engine_frames_per_s` is the most that the bare engine gives."""
    if engine_frames_per_s and point.rate.frames_per_s >= _FULL * engine_frames_per_s:
        return "the engine"
    if point.server is None:
        return None
    steps, stage_ms = point.server.steps, point.server.stage_ms
    first = next(iter(steps.values()))
    if first.triton_ms["queue"] < 0.2 * point.rate.p50_ms:
        return "the clients, since requests hardly wait at the server; raise --concurrency or --processes"
    host_ms = {
        "copy": first.triton_ms["input"],
        "read": stage_ms.get("read", 0),
        "answer": stage_ms.get("answer", 0),
    }
    slowest, busiest = (
        max(steps, key=lambda role: stage_ms.get(role, 0)),
        max(host_ms, key=host_ms.__getitem__),
    )
    if host_ms[busiest] > stage_ms.get(slowest, 0) / 2:
        return _HOST_WORK[busiest]
    return f"the work of the {slowest} step, at {steps[slowest].mean_batch:.1f} frames a batch"
