import pytest

from support.stock import stock_client


@pytest.fixture(scope="module", params=["ensemble", "fused"])
def server(request, served, toy_model):
    """It waits a while for batch-mates, so that requests sent together run together."""
    return served(toy_model, topology=request.param, serving={"queue_delay_us": 30_000, "instances": 2})


@pytest.fixture
def stock(server):
    with stock_client(server) as client:
        yield client
