"""A running Triton, watched so that it is either healthy or visibly down."""

import logging
import threading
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
from boxcar_server.spec import Spec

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


class Server:
    """What `serve` yields. Once it is ready, Triton's warnings go to the `boxcar_build` logger.

    When a model process dies, Triton goes on reporting itself ready while requests to that model
    fail. So it is replaced at once, on the same ports; health checks fail until the new one is up.
    """

    def __init__(self, launch: Launch, detectors: Sequence[Spec]) -> None:
        endpoints = launch.endpoints
        self.grpc_url = endpoints.url("grpcs" if launch.access.tls_files else "grpc", endpoints.grpc)
        self.http_url = endpoints.url("http", endpoints.http)
        self.metrics_url = endpoints.url("http", endpoints.metrics) + "/metrics"
        self.log_path = launch.log_path
        self.detectors = tuple(detectors)
        self._launch = launch
        self._log = log.Log(launch.log_path, launch.access.secrets)
        self._stopping = threading.Event()
        self._failure: BoxcarError | None = None
        self._models: list[psutil.Process] = []
        self._start()
        self._watcher = threading.Thread(target=self._watch, name="boxcar-serve", daemon=True)
        self._watcher.start()

    @property
    def pid(self) -> int:
        """Of tritonserver, which leads the process group of its models. A restart changes it."""
        return self._process.pid

    def wait(self) -> None:
        """Block while the server runs. Raises if something else ends Triton, or it cannot be restarted."""
        while self._watcher.is_alive():
            time.sleep(_WATCH_INTERVAL_S)
        if self._failure:
            raise self._failure

    def stop(self, *, drain_s: float = 0) -> None:
        """Give accepted requests up to `drain_s` to finish, then end everything."""
        self._stopping.set()
        try:
            self._watcher.join()
            if drain_s and not self._process.ending():
                drain(self._process, self._launch.endpoints, drain_s)
        finally:
            self._process.kill()

    def _start(self) -> None:
        self._process = TritonProcess(self._launch.command, self._launch.environment, self.log_path)
        try:
            self._wait_until_listening()
        except BaseException:
            self._process.kill()
            raise
        self._models = self._process.model_processes()

    def _wait_until_listening(self) -> None:
        """Triton opens its ports once every model is loaded and warm, the metrics port last."""
        endpoints, deadline = self._launch.endpoints, time.monotonic() + START_TIMEOUT_S
        lines: list[str] = []
        exposed = bool(self._launch.access.api_key or self._launch.access.closed)
        while not self._stopping.wait(0.02):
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

    def _watch(self) -> None:
        try:
            while not self._stopping.wait(_WATCH_INTERVAL_S):
                self._check()
        except BoxcarError as error:
            self._failure = error
            self._process.kill()

    def _check(self) -> None:
        ending, lines = self._process.ending(), self._log.new_lines()
        for line in lines:
            logger.log(logging.DEBUG if log.is_info(line) else logging.WARNING, "%s", line)
        if self._process.crashed():
            self._restart("Triton crashed")
        elif ending:
            raise BoxcarError(f"Triton {ending}")
        elif any(map(log.is_sticky_cuda_error, lines)):
            self._restart("Triton's CUDA context is lost")
        elif self._lost_a_model():
            self._restart("A model process died")

    def _lost_a_model(self) -> bool:
        endpoints = self._launch.endpoints
        if not any(flag.startswith("--model-control-mode") for flag in self._launch.command):
            # Models also end when Triton itself was told to stop, but its HTTP port closes first.
            return any(map(is_dead, self._models)) and endpoints.listening(endpoints.http)
        # Models come and go here. Triton collects one that it unloads, so a lasting zombie has crashed.
        zombies = list(filter(is_dead, self._process.model_processes()))
        lasting, self._models = set(zombies) & set(self._models), zombies
        return bool(lasting)

    def _restart(self, reason: str) -> None:
        logger.warning("%s; restarting Triton.", reason)
        self._process.kill()
        self._start()
