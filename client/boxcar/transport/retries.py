"""The one retry policy: deadlines, fail-over, pauses and the warning of an outage."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from boxcar.contract import errors, wire
from boxcar.transport.calls import Call
from boxcar.transport.failures import ModelReplacedError
from boxcar.transport.replica import Replica
from boxcar.transport.roster import Roster

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.02, 1.0
QUIET_S = 3.0

T = TypeVar("T")
Work = Callable[[Replica, wire.ModelInfo, float], T]
"""Takes a replica, what it serves, and the deadline."""

_PASSING = (errors.UnavailableError, errors.ModelNotFoundError, errors.DeadlineExceededError)

log = logging.getLogger("boxcar")


class Retrier:
    def __init__(self, roster: Roster, *, timeout_s: float, connect_timeout_s: float) -> None:
        self._roster = roster
        self._timeout_s = timeout_s
        self._connect_timeout_s = min(connect_timeout_s, timeout_s)
        self._ever_connected = False
        self._reporting = threading.Lock()
        self._warned = False
        self._answered_at = self._failed_at = 0.0
        self.stopped = threading.Event()
        """Once set, a request that fails is not tried again."""

    def run(self, work: Work[T], call: Call | None = None) -> T:
        """Run `work` on the next live replica, and on the next while they are unavailable."""
        started = now = time.monotonic()
        pause_s, outage_s = FIRST_PAUSE_S, call.outage_s if call else 0.0
        cause: errors.BoxcarError | None = None
        while True:
            try:
                replica, info = self._roster.next_live(self._deadline(started, now, outage_s))
                self._ever_connected = True
                result = attempt(work, replica, info, self._deadline(started, now, outage_s))
            except _PASSING as error:
                # A server that is shutting down unloads its models before it closes its ports.
                if isinstance(error, errors.ModelNotFoundError) and not self._ever_connected:
                    raise
                late = isinstance(error, errors.DeadlineExceededError)
                # A try that had only the last of the time says nothing about why the rest was lost.
                if not (late and cause and time.monotonic() - now < self._timeout_s / 2):
                    cause = error
                wait_s = random.uniform(pause_s / 2, pause_s)
                left_s = started + self._patience_s(outage_s) - time.monotonic()
                if (late and not outage_s) or 2 * wait_s > left_s or self.stopped.wait(wait_s):
                    raise cause or error from error.__cause__
                if call and call.failure:
                    raise
                now, pause_s = time.monotonic(), min(2 * pause_s, LONGEST_PAUSE_S)
                self._report(cause or error, waited_s=now - started)
            else:
                self._answered_at = time.monotonic()
                return result

    def live_replicas(self) -> list[Replica]:
        return [replica for replica, _ in self._roster.live()]

    def _report(self, cause: errors.BoxcarError, *, waited_s: float) -> None:
        """An outage that a user would notice gets one warning, however many requests share it."""
        with self._reporting:
            now = time.monotonic()
            # An overloaded server answers some requests, so an answer alone does not end an outage.
            if self._answered_at > self._failed_at and now - self._failed_at > 2 * LONGEST_PAUSE_S:
                self._warned = False
            self._failed_at = now
            is_news = self._ever_connected and waited_s > QUIET_S and not self._warned
            self._warned |= is_news
        log.log(logging.WARNING if is_news else logging.INFO, "trying again: %s", cause)

    def _patience_s(self, outage_s: float) -> float:
        """A mistyped URL should fail sooner than a server that is restarting."""
        return max(self._timeout_s, outage_s) if self._ever_connected else self._connect_timeout_s

    def _deadline(self, started: float, now: float, outage_s: float) -> float:
        return min(now + self._timeout_s, started + self._patience_s(outage_s))


def attempt(work: Work[T], replica: Replica, info: wire.ModelInfo, deadline: float) -> T:
    try:
        try:
            return work(replica, info, deadline)
        except ModelReplacedError:
            replica.read_info(deadline)
            raise
        except errors.InvalidInputError as error:
            # What is wrong for the model we know may be right for one that has replaced it.
            if replica.read_info(deadline) is info:
                raise
            raise ModelReplacedError(f"the model at {replica.url} is being replaced") from error
    except (errors.OverloadedError, ModelReplacedError):
        raise
    except _PASSING:
        replica.info = None
        raise
