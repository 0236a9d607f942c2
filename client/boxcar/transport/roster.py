"""Which replicas stand behind a client's URLs, and which of them are up."""

import itertools
import logging
import math
import os
import random
import threading
import time
from collections.abc import Callable

from boxcar.contract.errors import BoxcarError, UnavailableError
from boxcar.contract.wire import ModelInfo
from boxcar.transport.address import Url
from boxcar.transport.link import CONNECT_TIMEOUT_S, time_left_s
from boxcar.transport.replica import Replica

SURVEY_EVERY_S = 2.0

Address = tuple[Url, str]
Live = tuple[Replica, ModelInfo]

log = logging.getLogger("boxcar")


class Roster:
    """While any replica is up, the others are looked for in the background and cost a request nothing."""

    def __init__(
        self, urls: list[Url], open_replica: Callable[[Url, str], Replica], *, linger_s: float
    ) -> None:
        """A replica whose address is withdrawn is kept for `linger_s`, to finish its requests."""
        self._ips: dict[Url, list[str]] = {url: [] for url in urls}
        self._open_replica = open_replica
        self._linger_s = linger_s
        self._replicas: dict[Address, Replica] = {}
        self._listed_at: dict[Address, float] = {}
        self._listed: list[Replica] = []
        self._turns = itertools.count(random.randrange(1 << 16))  # short-lived clients spread too
        self._surveying = threading.Lock()
        self._next_survey = 0.0
        self._connected_in: int | None = None

    def is_inherited(self) -> bool:
        """After a fork, the connections and the shared memory are still the parent's."""
        return self._connected_in is not None and self._connected_in != os.getpid()

    def live(self) -> list[Live]:
        return [(replica, info) for replica in self._listed if (info := replica.info)]

    def next_live(self, deadline: float) -> Live:
        live = self.live() or self._survey_until_live(deadline)
        if time.monotonic() > self._next_survey and not self._surveying.locked():
            self._next_survey = time.monotonic() + SURVEY_EVERY_S
            threading.Thread(target=self._survey_quietly, name="boxcar-survey", daemon=True).start()
        return live[next(self._turns) % len(live)]

    def close(self) -> None:
        for replica in [] if self.is_inherited() else list(self._replicas.values()):
            replica.close()

    def _survey_until_live(self, deadline: float) -> list[Live]:
        failures: list[BoxcarError] = []
        self._connected_in = os.getpid()
        if self._surveying.acquire(timeout=time_left_s(deadline)):
            try:
                failures = [] if self.live() else self._survey(deadline)
            finally:
                self._surveying.release()
        if live := self.live():
            return live
        failures.append(UnavailableError(f"no server answers at {', '.join(map(str, self._ips))}"))
        # A refusal from a server that answers says more than the silence of another address.
        raise min(failures, key=lambda error: isinstance(error, UnavailableError))

    def _survey_quietly(self) -> None:
        with self._surveying:
            for failure in self._survey(math.inf):
                log.debug("%s", failure)

    def _survey(self, deadline: float) -> list[BoxcarError]:
        """Look the hosts up again, and ask each replica that is down what it serves."""
        failures = self._look_up()
        # Shuffled, or a few silent addresses could always use up the time before a good one's turn.
        for replica in random.sample(self._listed, len(self._listed)):
            try:
                if replica.info is None:
                    replica.read_info(min(deadline, time.monotonic() + CONNECT_TIMEOUT_S))
            except BoxcarError as error:
                failures.append(error)
        self._next_survey = time.monotonic() + SURVEY_EVERY_S
        return failures

    def _look_up(self) -> list[BoxcarError]:
        failures: list[BoxcarError] = []
        ips, now = self._ips, time.monotonic()
        for url in ips:
            try:
                ips[url] = url.resolve()
            except UnavailableError as error:  # its last addresses stand while DNS is down
                failures.append(error)
        listed = dict.fromkeys(((url, ip) for url in ips for ip in ips[url]), now)
        self._replicas.update(
            {address: self._open_replica(*address) for address in listed.keys() - self._replicas}
        )
        self._listed = [self._replicas[address] for address in listed]
        self._listed_at.update(listed)
        for address in [address for address, at in self._listed_at.items() if now - at > self._linger_s]:
            del self._listed_at[address]
            self._replicas.pop(address).close()
        return failures
