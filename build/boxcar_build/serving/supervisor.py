"""Triton from start to end, watched so that it is either healthy or visibly down."""

import contextlib
import logging
import queue
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from boxcar import BoxcarError
from boxcar_build.serving import log
from boxcar_build.serving.access import Access
from boxcar_build.serving.drain import drain
from boxcar_build.serving.endpoints import Endpoints
from boxcar_build.serving.live import Live
from boxcar_build.serving.process import Crashes, TritonProcess, is_dead
from boxcar_build.serving.web.front import Front

START_TIMEOUT_S = 1800
DIED_LOADING = "died while it loaded, as for want of memory"
_WATCH_INTERVAL_S = 0.2
_LOADING_CRASH_S = 5
"""Time for Triton to notice a death during a load by itself, and to say more about it."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    endpoints: Endpoints
    access: Access
    log_path: Path
    live: Live
    front: Front | None
    swaps_models: bool


class Supervisor:
    """`run` needs a thread of its own. Others call only the public methods, and read the attributes.

    Ctrl-C may raise between any two steps of the main thread, and so leave a lock of `Popen` or of an
    `Event` held for good, or a new process unowned. So that thread touches no process and no lock.

    When a model process dies, Triton goes on reporting itself ready, and never answers the requests
    that the process held. So it is replaced at once, on the same ports, which ends those requests too.
    Health checks fail until the new one is up, and the web front holds its requests meanwhile.
    """

    def __init__(self, launch: Launch) -> None:
        self.pid = 0
        self.running = False
        self.has_served = False
        self.failure: Exception | None = None
        self.launch = launch
        self.unloadings: Counter[str] = Counter()
        """By model, how often Triton has finished with one."""
        self._log = log.Log(launch.log_path, launch.access.secrets)
        self._drain_s: float | None = None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._models: dict[psutil.Process, str] = {}

    @property
    def is_serving(self) -> bool:
        """It stays true through a restart."""
        return self.running and self._drain_s is None

    def crashes_while_loading(self) -> Crashes:
        """Triton can wait for ever on a model process that dies as it loads."""
        return Crashes(self._process, _LOADING_CRASH_S)

    def processes_of(self, models: Collection[str]) -> list[psutil.Process]:
        """Those that are alive. From now on they are watched, for as long as their models are live."""
        live, running = self.launch.live.models(), self._process.models_by_process()
        found = {process: model for process, model in running.items() if model in models}
        for process, model in self._models.copy().items():
            if model not in live and not (self.launch.live.repository / model).exists():
                self._models.pop(process, None)
        self._models.update(found)
        return list(found)

    def ask_to_stop(self, drain_s: float) -> None:
        """Asking again changes the time of a drain that is under way."""
        self._drain_s = drain_s
        self._wake.put(None)

    def run(self) -> None:
        self.running = True
        try:
            with self.launch.front or contextlib.nullcontext():
                while self._drain_s is None:
                    self._process = TritonProcess(
                        self._command(), self.launch.environment, self.launch.log_path
                    )
                    try:
                        self._supervise()
                    finally:
                        self._process.kill()
        except Exception as error:  # raised again in the caller's thread
            self.failure = error
        finally:
            self.running = False

    def _command(self) -> list[str]:
        """A build that is on trial is left out, or it could keep a new Triton from starting."""
        loaded = sorted(self.launch.live.models()) if self.launch.swaps_models else []
        return [*self.launch.command, *(f"--load-model={model}" for model in loaded)]

    def _supervise(self) -> None:
        """Returns when this Triton is to be ended or replaced."""
        self.pid = self._process.pid
        self._crashes = Crashes(self._process, _WATCH_INTERVAL_S / 2)
        self._wait_until_listening()
        self._models = dict.fromkeys(self._process.model_processes(), "") | self._process.models_by_process()
        front = self.launch.front
        while front and not (self.has_served or front.answers() or self._stops_within(0.02)):
            pass
        self.has_served = True
        while not self._stops_within(_WATCH_INTERVAL_S):
            if fault := self._fault():
                logger.warning("%s; restarting Triton.", fault)
                return
            if front:
                front.tend()
        if self._drain_s and not self._process.ending():
            self._drain()

    def _drain(self) -> None:
        """The front goes first, for up to half of the time, since its uploads have yet to reach Triton."""
        start = time.monotonic()
        if self.launch.front:
            self.launch.front.drain(lambda: (self._drain_s or 0) / 2)
        spent_s = time.monotonic() - start
        drain(self._process, self.launch.endpoints, lambda: (self._drain_s or 0) - spent_s)

    def _stops_within(self, timeout_s: float) -> bool:
        if self._drain_s is None:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=timeout_s)
        return self._drain_s is not None

    def _wait_until_listening(self) -> None:
        """Triton opens its ports once every model is loaded and warm, the metrics port last."""
        endpoints, deadline = self.launch.endpoints, time.monotonic() + START_TIMEOUT_S
        lines: list[str] = []
        crashes, next_look = self.crashes_while_loading(), 0.0
        exposed = bool(self.launch.access.api_key or self.launch.access.closed)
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
            if time.monotonic() > next_look:
                next_look = time.monotonic() + 1
                if crashes.any():
                    raise BoxcarError(f"a model process {DIED_LOADING}. Triton last said: {log.cause(lines)}")
            if time.monotonic() > deadline:
                raise BoxcarError(f"Triton was not ready after {START_TIMEOUT_S} s: {log.cause(lines)}")

    def _hide_secrets(self) -> None:
        try:
            self._process.erase_arguments(self.launch.access.secrets)
        except OSError as error:
            if not self._process.ending():
                logger.warning("This machine's users can read Triton's keys with ps (%s).", error.strerror)

    def _fault(self) -> str | None:
        """What a restart would cure. Raises if something else has ended Triton."""
        ending, lines = self._process.ending(), self._log.new_lines()
        for line in lines:
            logger.log(logging.DEBUG if log.is_info(line) else logging.WARNING, "%s", line)
        self.unloadings.update(log.unloaded_models(lines))
        if self._process.crashed():
            return "Triton crashed"
        if ending:
            raise BoxcarError(f"Triton {ending}")
        if any(map(log.is_sticky_cuda_error, lines)):
            return "Triton's CUDA context is lost"
        return "A model process died" if self._lost_a_model() else None

    def _lost_a_model(self) -> bool:
        launch = self.launch
        if not launch.swaps_models and any(
            flag.startswith("--model-control-mode") for flag in launch.command
        ):
            return self._crashes.any()  # The user's models come and go.
        dead = {model for process, model in self._models.copy().items() if is_dead(process)}
        if (
            launch.swaps_models
        ):  # Old generations end, and one on trial may die. A nameless one died at the start.
            dead &= {"", *launch.live.models()}
        # Models also end when Triton itself was told to stop, but its HTTP port closes first.
        return bool(dead) and launch.endpoints.listening(launch.endpoints.http)
