"""Triton from start to end, watched so that it is either healthy or visibly down."""

import contextlib
import logging
import queue
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from boxcar import BoxcarError
from boxcar_build.serving import log
from boxcar_build.serving.access import Access
from boxcar_build.serving.drain import drain
from boxcar_build.serving.endpoints import Endpoints
from boxcar_build.serving.process import TritonProcess, is_dead

START_TIMEOUT_S = 1800
_WATCH_INTERVAL_S = 0.2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    endpoints: Endpoints
    access: Access
    log_path: Path


class Supervisor:
    """`run` needs a thread of its own. Other threads call only `ask_to_stop`, and read the attributes.

    Ctrl-C may raise between any two steps of the main thread, and so leave a lock of `Popen` or of an
    `Event` held for good, or a new process unowned. So that thread touches no process and no lock.

    When a model process dies, Triton goes on reporting itself ready while requests to that model
    fail. So it is replaced at once, on the same ports; health checks fail until the new one is up.
    """

    def __init__(self, launch: Launch) -> None:
        self.pid = 0
        self.running = False
        self.has_served = False
        self.failure: Exception | None = None
        self._launch = launch
        self._log = log.Log(launch.log_path, launch.access.secrets)
        self._drain_s: float | None = None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._models: list[psutil.Process] = []

    def ask_to_stop(self, drain_s: float) -> None:
        """Asking again changes the time of a drain that is under way."""
        self._drain_s = drain_s
        self._wake.put(None)

    def run(self) -> None:
        self.running = True
        try:
            while self._drain_s is None:
                self._process = TritonProcess(
                    self._launch.command, self._launch.environment, self._launch.log_path
                )
                try:
                    self._supervise()
                finally:
                    self._process.kill()
        except Exception as error:  # raised again in the caller's thread
            self.failure = error
        finally:
            self.running = False

    def _supervise(self) -> None:
        """Returns when this Triton is to be ended or replaced."""
        self.pid = self._process.pid
        self._wait_until_listening()
        self._models = self._process.model_processes()
        self.has_served = True
        while not self._stops_within(_WATCH_INTERVAL_S):
            if fault := self._fault():
                logger.warning("%s; restarting Triton.", fault)
                return
        if self._drain_s and not self._process.ending():
            drain(self._process, self._launch.endpoints, lambda: self._drain_s or 0)

    def _stops_within(self, timeout_s: float) -> bool:
        if self._drain_s is None:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=timeout_s)
        return self._drain_s is not None

    def _wait_until_listening(self) -> None:
        """Triton opens its ports once every model is loaded and warm, the metrics port last."""
        endpoints, deadline = self._launch.endpoints, time.monotonic() + START_TIMEOUT_S
        lines: list[str] = []
        exposed = bool(self._launch.access.api_key or self._launch.access.closed)
        while not self._stops_within(0.02):
            ending, listening = self._process.ending(), endpoints.listening(endpoints.metrics)
            lines += self._log.new_lines()
            if ending:
                raise BoxcarError(f"Triton {ending} while starting: {log.cause(lines)}")
            if exposed and (listening or log.has_parsed_flags(lines)):
                exposed = False
                self._hide_secrets()
            if listening:
                return
            if time.monotonic() > deadline:
                raise BoxcarError(f"Triton was not ready after {START_TIMEOUT_S} s: {log.cause(lines)}")

    def _hide_secrets(self) -> None:
        try:
            self._process.erase_arguments(self._launch.access.secrets)
        except OSError as error:
            if not self._process.ending():
                logger.warning("This machine's users can read Triton's keys with ps (%s).", error.strerror)

    def _fault(self) -> str | None:
        """What a restart would cure. Raises if something else has ended Triton."""
        ending, lines = self._process.ending(), self._log.new_lines()
        for line in lines:
            logger.log(logging.DEBUG if log.is_info(line) else logging.WARNING, "%s", line)
        if self._process.crashed():
            return "Triton crashed"
        if ending:
            raise BoxcarError(f"Triton {ending}")
        if any(map(log.is_sticky_cuda_error, lines)):
            return "Triton's CUDA context is lost"
        return "A model process died" if self._lost_a_model() else None

    def _lost_a_model(self) -> bool:
        endpoints = self._launch.endpoints
        if not any(flag.startswith("--model-control-mode") for flag in self._launch.command):
            # Models also end when Triton itself was told to stop, but its HTTP port closes first.
            return any(map(is_dead, self._models)) and endpoints.listening(endpoints.http)
        # Models come and go here. Triton collects one that it unloads, so a lasting zombie has crashed.
        zombies = list(filter(is_dead, self._process.model_processes()))
        lasting, self._models = set(zombies) & set(self._models), zombies
        return bool(lasting)
