import pytest

from support.repositories import echo_repository


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    return echo_repository(tmp_path_factory.mktemp("echo"))
