"""When video is worth sending as packets, and how it is spread."""

import math
from collections import Counter
from types import SimpleNamespace

import pytest

from boxcar.contract.packets import Report
from boxcar.sources.coded.courier import runs_at_once
from boxcar.transport.calls import Call
from boxcar.transport.decoders import PacketRoute

SECOND = 30 * 1920 * 1080


class FourProcesses:
    """A replica whose first processes are warm."""

    def __init__(self, warm):
        self._warm = warm

    def ship(self, process, *_):
        return Report(4, True, process < self._warm, 0), {}


def route_to(warm):
    replica = FourProcesses(warm)
    retrier = SimpleNamespace(run=lambda work, _: work(replica, None, 0), live_replicas=lambda: [replica])
    return PacketRoute(retrier, Call({}), None, insists=False, timeout_s=1)


@pytest.mark.parametrize(
    ("warm", "seconds", "as_packets"),
    [
        (0, [30, 30, 30], [False, False, True]),
        (1, [10, 10], [False, True]),
        (0, [math.inf, 10], [True, False]),
    ],
)
def test_files_go_as_packets_once_they_repay_the_start_and_cameras_always(warm, seconds, as_packets):
    route = route_to(warm)
    assert [route.pays_off(each * SECOND) for each in seconds] == as_packets


@pytest.mark.parametrize(
    ("warm", "seconds", "spread"),
    [(0, 100, [12]), (0, 600, [6, 6]), (1, math.inf, [12]), (4, 100, [3, 3, 3, 3])],
)
def test_only_long_files_warm_a_second_process(warm, seconds, spread):
    route = route_to(warm)
    assert route.pays_off(seconds * SECOND)
    assert list(Counter(route.open().place.process for _ in range(12)).values()) == spread


def test_short_files_open_few_decoders():
    assert [runs_at_once(frames) for frames in (0, 300, 1800, 20_000, math.inf)] == [1, 2, 5, 10, 10]
