"""The caller's handle on a supervised Triton."""

import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build.serving.supervisor import Launch, Supervisor
from boxcar_server.spec import Spec

_POLL_S = 0.02
_IDLE_POLL_S = 0.2


class Server:
    """What `serve` yields. Once it is ready, Triton's warnings go to the `boxcar_build` logger."""

    grpc_url: str
    http_url: str
    metrics_url: str
    web_url: str | None
    """The page's address, if `web_port` was given."""
    log_path: Path
    """The file that holds Triton's log."""

    def __init__(self, launch: Launch, watch: Callable[[Supervisor], None]) -> None:
        """`watch` gets a thread of its own once the server is ready."""
        endpoints = launch.endpoints
        self.grpc_url = endpoints.url("grpcs" if launch.access.tls_files else "grpc", endpoints.grpc)
        self.http_url = endpoints.url("http", endpoints.http)
        self.metrics_url = endpoints.url("http", endpoints.metrics) + "/metrics"
        self.web_url = None if endpoints.web is None else endpoints.url("http", endpoints.web)
        self.log_path = launch.log_path
        self._owner = os.getpid()
        self._supervisor = supervisor = Supervisor(launch)
        try:
            threading.Thread(target=supervisor.run, name="boxcar-serve", daemon=True).start()
            while not supervisor.has_served:
                self._raise_failure()
                time.sleep(_POLL_S)
            threading.Thread(target=watch, args=[supervisor], name="boxcar-watch", daemon=True).start()
        except BaseException:
            self.stop()
            raise

    @property
    def detectors(self) -> tuple[Spec, ...]:
        """Those that are live now, in the order of their names."""
        return tuple(each.spec for _, each in sorted(self._supervisor.launch.live.detectors.items()))

    @property
    def pid(self) -> int:
        """The id of tritonserver, which leads the process group of its models. A restart changes it."""
        return self._supervisor.pid

    def wait(self) -> None:
        """Block while the server runs. Raises if something else ends Triton, or it cannot be restarted."""
        if os.getpid() != self._owner:
            raise BoxcarError("only the process that started a server can wait for it, not a forked child")
        while self._supervisor.running:
            time.sleep(_IDLE_POLL_S)
        self._raise_failure()

    def stop(self, *, drain_s: float = 0) -> None:
        """Give accepted requests up to `drain_s` to finish, then end everything. Ctrl-C cuts that short.

        In a forked child it does nothing, since the server is the parent's.
        """
        if os.getpid() != self._owner:
            return
        try:
            self._stop(drain_s)
        finally:
            self._stop(0)

    def _stop(self, drain_s: float) -> None:
        self._supervisor.ask_to_stop(drain_s)
        # Once Python is exiting, the thread no longer runs. Triton then ends with this process.
        while self._supervisor.running and not sys.is_finalizing():
            time.sleep(_POLL_S)

    def _raise_failure(self) -> None:
        if self._supervisor.failure:
            raise self._supervisor.failure
