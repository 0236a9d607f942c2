import dataclasses

import pytest

from boxcar.sources import download, packets, video


@pytest.fixture
def short_silences(monkeypatch):
    """A silent source counts as cut after two seconds, not ten."""
    for module in (packets, video):
        monkeypatch.setattr(module, "TIMEOUT_S", 2.0)
    monkeypatch.setattr(download, "VIDEO", dataclasses.replace(download.VIDEO, silence_s=2.0))
