import pytest

from support.killed_commands import forking_runner


@pytest.fixture(scope="session")
def run_in():
    """`run_in(folder, *arguments)` runs `boxcar` without the cost of its imports."""
    with forking_runner() as run:
        yield run
