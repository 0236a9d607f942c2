"""Deadlines, fail-over and trying again."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from boxcar.contract import errors, wire
from boxcar.contract.fingerprint import FINGERPRINT
from boxcar.transport.link import time_left_s
from boxcar.transport.replica import Replica
from boxcar.transport.roster import Roster

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.02, 1.0
QUIET_S = 3.0

T = TypeVar("T")
Work = Callable[[Replica, wire.ModelInfo, float], T]
"""Takes a replica, what it serves, and the deadline."""

log = logging.getLogger("boxcar")


class Retrier:
    def __init__(self, roster: Roster, *, timeout_s: float, connect_timeout_s: float) -> None:
        self._roster = roster
        self._timeout_s = timeout_s
        self._connect_timeout_s = min(connect_timeout_s, timeout_s)
        self._ever_connected = False
        self._warned_at = -math.inf
        self.stopped = threading.Event()
        """Once set, a request that fails is not tried again."""

    def call(self, work: Work[T]) -> T:
        """Run `work` on the next live replica, and on the next while they are unavailable."""
        started, pause_s = time.monotonic(), FIRST_PAUSE_S
        while True:
            try:
                replica, info = self._roster.next_live(self._deadline(started))
                self._ever_connected = True
                return _attempt(work, replica, info, self._deadline(started))
            except (errors.UnavailableError, errors.ModelNotFoundError) as error:
                # A server that is shutting down unloads its models before it closes its ports.
                if isinstance(error, errors.ModelNotFoundError) and not self._ever_connected:
                    raise
                wait_s = random.uniform(pause_s / 2, pause_s)
                if 2 * wait_s > time_left_s(self._deadline(started)) or self.stopped.wait(wait_s):
                    raise
                self._report(error, started)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _report(self, error: Exception, started: float) -> None:
        """A wait that a user would notice gets one warning, however many requests share it."""
        now = time.monotonic()
        if self._ever_connected and now - started > QUIET_S and now - self._warned_at > self._timeout_s:
            self._warned_at = now
            log.warning("trying again: %s", error)
        else:
            log.info("trying again: %s", error)

    def _deadline(self, started: float) -> float:
        """A mistyped URL should fail sooner than a server that is restarting."""
        return started + (self._timeout_s if self._ever_connected else self._connect_timeout_s)


def _attempt(work: Work[T], replica: Replica, info: wire.ModelInfo, deadline: float) -> T:
    try:
        try:
            return work(replica, info, deadline)
        except errors.InvalidInputError as error:
            # What is wrong for the model we know may be right for one that has replaced it.
            if replica.read_info(deadline) is info and FINGERPRINT not in str(error):
                raise
    except errors.OverloadedError:
        raise
    except (errors.UnavailableError, errors.ModelNotFoundError, errors.DeadlineExceededError):
        replica.info = None
        raise
    raise errors.UnavailableError(f"the model at {replica.url} is being replaced")
