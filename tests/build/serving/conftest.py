import pytest

from boxcar_build import build, serve
from support.repositories import echo_repository, gated_repository
from support.toy import write_toy_model
from support.web import KEY, MARKED_UP_LABELS


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    return echo_repository(tmp_path_factory.mktemp("echo"))


@pytest.fixture(scope="session")
def front(tmp_path_factory):
    """A web front with a key and an allowed origin. `narrow` has small limits and can be held up."""
    folder = tmp_path_factory.mktemp("front")
    model = write_toy_model(folder / "toy.onnx", labels=MARKED_UP_LABELS)
    limits = {"max_batch": 1, "max_bytes": 100_000}
    serving = {"instances": 1, "max_queue": 2, "decoding_processes": 0}
    repository = gated_repository(model, folder / "models", name="narrow", limits=limits, serving=serving)
    build(model, repository, device="cpu")
    with serve(repository, web_port=0, api_key=KEY, allow_origins=["HTTPS://App.example.com:443/"]) as server:
        server.repository = repository
        yield server
