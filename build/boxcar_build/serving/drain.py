"""Stopping Triton without failing the requests that it has accepted."""

import contextlib
import http.client
import re
import time
from collections.abc import Callable

from boxcar_build.serving.endpoints import Endpoints
from boxcar_build.serving.process import TritonProcess

_POLL_S = 0.02
_QUIET_S = 0.35
"""Longer than a step takes to publish its count of requests."""
_IN_FLIGHT = re.compile(
    r"^(?:nv_inference_pending_request_count|boxcar_requests_in_flight)\{.*\} (\S+)$", re.MULTILINE
)
_FINISHED = re.compile(r"^nv_inference_request_(?:success|failure)\{.*$", re.MULTILINE)


def drain(process: TritonProcess, endpoints: Endpoints, allowed_s: Callable[[], float]) -> None:
    """On SIGTERM Triton refuses new HTTP connections, waits for the open ones, and then closes every
    model's queue at once, which fails a request that is between two steps of an ensemble. So hold one
    connection open until none is in flight, for at most half of the time, which may shrink meanwhile.
    """
    start = time.monotonic()
    held = endpoints.connect(endpoints.http)
    with contextlib.closing(held), contextlib.suppress(OSError, http.client.HTTPException):
        try:
            held.request("GET", "/v2/health/live")
            held.getresponse().read()
        finally:
            process.terminate()
        while time.monotonic() < start + allowed_s() / 2:
            if is_idle(endpoints):
                break
    while not process.ending() and time.monotonic() < start + allowed_s():
        time.sleep(_POLL_S)


def is_idle(endpoints: Endpoints) -> bool:
    """Triton counts the requests in its queues, and each step those that it holds.

    A request that has just moved on may be in neither count yet, but it has finished a step.
    """
    before = _metrics(endpoints)
    time.sleep(_QUIET_S)
    after = _metrics(endpoints)
    in_flight = sum(map(float, _IN_FLIGHT.findall(after)))
    return not in_flight and _FINISHED.findall(before) == _FINISHED.findall(after)


def _metrics(endpoints: Endpoints) -> str:
    with contextlib.closing(endpoints.connect(endpoints.metrics)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
