"""Stopping Triton without failing the requests that it has accepted."""

import contextlib
import http.client
import re
import time
from collections.abc import Callable

from boxcar_build.serving.endpoints import Endpoints
from boxcar_build.serving.process import TritonProcess

_POLL_S = 0.02
_QUIET_S = 0.25
_QUIET_CPU_S = 0.025
_PENDING = re.compile(r"^nv_inference_pending_request_count\{.*\} (\S+)$", re.MULTILINE)
_FINISHED = re.compile(r"^nv_inference_request_(?:success|failure)\{.*$", re.MULTILINE)


def drain(process: TritonProcess, endpoints: Endpoints, allowed_s: Callable[[], float]) -> None:
    """On SIGTERM Triton refuses new HTTP connections, waits for the open ones, and then closes every
    model's queue at once, which fails a request that is between two steps of an ensemble. So hold one
    connection open until the steps fall quiet, for at most half of the time, which may shrink meanwhile.
    """
    start = time.monotonic()
    held = _connection(endpoints, endpoints.http)
    with contextlib.closing(held), contextlib.suppress(OSError, http.client.HTTPException):
        try:
            held.request("GET", "/v2/health/live")
            held.getresponse().read()
        finally:
            process.terminate()
        while time.monotonic() < start + allowed_s() / 2:
            if _is_quiet(process, endpoints):
                break
    while not process.ending() and time.monotonic() < start + allowed_s():
        time.sleep(_POLL_S)


def _is_quiet(process: TritonProcess, endpoints: Endpoints) -> bool:
    """Triton counts waiting and finished requests but not running ones; those show as CPU time."""
    before, cpu_s = _metrics(endpoints), process.cpu_seconds()
    time.sleep(_QUIET_S)
    after = _metrics(endpoints)
    return (
        not any(float(count) for count in _PENDING.findall(after))
        and _FINISHED.findall(before) == _FINISHED.findall(after)
        and process.cpu_seconds() - cpu_s < _QUIET_CPU_S
    )


def _metrics(endpoints: Endpoints) -> str:
    with contextlib.closing(_connection(endpoints, endpoints.metrics)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def _connection(endpoints: Endpoints, port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(endpoints.local_host, port, timeout=2)
