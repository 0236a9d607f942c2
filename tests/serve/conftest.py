import signal

import pytest

from support.repositories import echo_repository


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    return echo_repository(tmp_path_factory.mktemp("echo"))


@pytest.fixture(autouse=True)
def ctrl_c_reaches_commands():
    """A shell starts background jobs with SIGINT ignored, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
