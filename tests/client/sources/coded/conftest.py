import pytest

from boxcar import Client


@pytest.fixture(scope="module")
def client(toy_server):
    with Client(toy_server.grpc_url, transport="packets") as client:
        yield client
