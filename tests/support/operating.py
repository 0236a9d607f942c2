"""Watching a real server: its health, metrics and processes."""

import contextlib
import http.client
import json
import re
import time
from urllib.parse import urlsplit

import psutil


def wait_until(condition, timeout_s=120, every_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every_s)
    return value


def fetch(url, body=None, headers=()):
    """The status and text of a GET, or with a body a POST. The status is None if nothing listens."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        try:
            connection.request(
                "GET" if body is None else "POST", url.partition(parts.netloc)[2], body, dict(headers)
            )
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except ConnectionError:
            return None, ""


def is_ready(server):
    return fetch(server.http_url + "/v2/health/ready")[0] == 200


def processes_of(pid, model):
    """The model's stubs, among the descendants of this process."""
    stubs = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # it ended meanwhile
            if f"/{model}/1/model.py" in " ".join(child.cmdline()):
                stubs.append(child)
    return stubs


def counted(server, metric, model="detector"):
    pattern = rf'^{metric}\{{[^}}]*model="{model}"[^}}]*\}} (\S+)$'
    return sum(map(float, re.findall(pattern, fetch(server.metrics_url)[1], re.MULTILINE)))


def waiting_requests(server, model):
    return counted(server, "nv_inference_pending_request_count", model)


def regions_of(server, kind="system"):
    """Triton's list of registered shared memory."""
    return json.loads(fetch(f"{server.http_url}/v2/{kind}sharedmemory/status")[1])
