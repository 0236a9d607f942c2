"""A decoder expires when its caller is silent, and not while that caller waits for a slow detector."""

import math
import time
from types import SimpleNamespace

import pytest

from boxcar.contract.packets import Coding, Parcel
from boxcar_server.spec import Spec
from boxcar_server.steps.cameras.decoders import Decoders


@pytest.mark.parametrize(("answered_s_ago", "expires"), [(-math.inf, False), (5, False), (31, True)])
def test_idle_time_counts_from_the_answer(monkeypatch, answered_s_ago, expires):
    decoders = Decoders(Spec(device="cpu"))
    decoders.put_back(decoder := decoders.take(Parcel(b"token", 0, Coding(False, 2, 0))))
    now = time.monotonic() + 100
    monkeypatch.setattr("boxcar_server.steps.cameras.decoders.time", SimpleNamespace(monotonic=lambda: now))
    decoder.last_request = SimpleNamespace(answered_at=now - answered_s_ago)
    assert decoders.take_expired() == [decoder] * expires
