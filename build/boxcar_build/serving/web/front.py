"""The front's processes, from start to end. Only the supervisor's thread calls this."""

import contextlib
import dataclasses
import http.client
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build.serving.endpoints import Endpoints
from boxcar_build.serving.log import Log
from boxcar_build.serving.web.settings import Settings

MOST_PROCESSES = 4
_CORES_EACH = 4
"""The other cores are Triton's."""
_BACKLOG = 2048
_RESTART_PAUSE_S = 1.0

logger = logging.getLogger(__name__)


class Front:
    """The processes share one listening socket, so connections wait while a dead one is replaced."""

    def __init__(self, settings: Settings, endpoints: Endpoints, scratch: Path) -> None:
        assert endpoints.web is not None
        self._settings, self._endpoints, self._port, self._scratch = (
            settings,
            endpoints,
            endpoints.web,
            scratch,
        )
        self._log = Log(scratch / "web.log", [])
        self._processes: list[subprocess.Popen[bytes]] = []
        self._started_at = 0.0

    def __enter__(self) -> "Front":
        address = self._endpoints.address
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        self._socket = socket.create_server((str(address), self._port), family=family, backlog=_BACKLOG)
        count = min(MOST_PROCESSES, max(1, len(os.sched_getaffinity(0)) // _CORES_EACH))
        self._processes = [self._start() for _ in range(count)]
        return self

    def __exit__(self, *_error: object) -> None:
        self._socket.close()
        for process in self._processes:
            _end(process)

    def answers(self) -> bool:
        """Whether it has started. Raises if it never will."""
        if any(process.poll() is not None for process in self._processes):
            cause = (self._log.new_lines() or ["it wrote no log"])[-1]
            raise BoxcarError(f"the web front did not start: {cause}")
        connection = self._endpoints.connect(self._port)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/health")
            return bool(connection.getresponse().status)
        return False

    def tend(self) -> None:
        """Pass on what it has logged, and replace a process that has died."""
        for line in self._log.new_lines():
            logger.warning("%s", line)
        for index, process in enumerate(self._processes):
            if process.poll() is not None and time.monotonic() > self._started_at + _RESTART_PAUSE_S:
                logger.warning("A process of the web front died; starting another.")
                _end(process)
                self._processes[index] = self._start()

    def drain(self, allowed_s: Callable[[], float]) -> None:
        """Take no more connections, and wait for the requests that are under way."""
        start = time.monotonic()
        self._socket.close()
        for process in self._processes:
            process.terminate()
        while any(each.poll() is None for each in self._processes) and time.monotonic() < start + allowed_s():
            time.sleep(0.02)

    def _start(self) -> subprocess.Popen[bytes]:
        """In a session of its own, Ctrl-C does not reach it. It ends when its standard input does."""
        self._started_at = time.monotonic()
        with self._log.path.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "boxcar_build.serving.web", str(self._socket.fileno())],
                cwd=self._scratch,  # Python would import from the user's folder.
                env={"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE", **os.environ},
                pass_fds=[self._socket.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        assert process.stdin
        process.stdin.write(json.dumps(dataclasses.asdict(self._settings)).encode() + b"\n")
        return process


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
