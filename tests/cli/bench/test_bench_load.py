import contextlib
import functools
import multiprocessing

import pytest

from boxcar import BoxcarError, InvalidInputError, ModelNotFoundError
from boxcar_cli.tools.bench.counters import read_counters, server_times
from boxcar_cli.tools.bench.load import Load, LoadGenerator, boxcar_client
from boxcar_cli.tools.bench.photos import Photos
from support.answers import encode, numbered_frame
from support.operating import regions_of

FRAMES = [numbered_frame(number) for number in range(5)]


@pytest.fixture(scope="module")
def generator():
    photos = Photos(FRAMES, [*map(encode, FRAMES), b"not a picture"])
    with contextlib.closing(LoadGenerator(photos, processes=2)) as generator:
        yield generator


def client_of(server, **options):
    return functools.partial(boxcar_client, server.grpc_url, **options)


def test_the_server_did_the_work_that_is_reported(generator, toy_server):
    before, regions = read_counters(toy_server.metrics_url, after_load=True), regions_of(toy_server)
    rate = generator.measure(Load(client_of(toy_server), batch=3, concurrency=3), seconds=0.3)
    spent = read_counters(toy_server.metrics_url, after_load=True) - before
    requests = spent["nv_inference_request_success", "detector_fused", ""]
    assert 3 <= rate.requests <= requests - 3  # each sender's first request precedes the window
    assert rate.frames_per_s * 0.3 <= 3 * rate.requests
    assert spent["nv_inference_count", "detector_fused", ""] == 3 * requests
    assert list(server_times(spent, "detector").steps) == ["fused"]
    assert regions_of(toy_server) == regions


@pytest.mark.parametrize(
    ("options", "form", "error"),
    [({"name": "absent"}, "pixels", ModelNotFoundError), ({}, "files", InvalidInputError)],
    ids=["on connecting", "under load"],
)
def test_an_error_is_raised_and_the_next_load_still_runs(generator, toy_server, options, form, error):
    with pytest.raises(error):
        generator.measure(Load(client_of(toy_server, **options), 1, 2, form), seconds=3)
    assert generator.measure(Load(client_of(toy_server), 1, 2), seconds=0.05).requests >= 1


def test_a_dead_load_process_is_an_error_and_no_wait(toy_server):
    others = set(multiprocessing.active_children())
    with contextlib.closing(LoadGenerator(Photos(FRAMES, []), processes=1)) as generator:
        (process,) = set(multiprocessing.active_children()) - others
        process.kill()
        process.join()
        with pytest.raises(BoxcarError, match="a load process died"):
            generator.measure(Load(client_of(toy_server), 1, 1), seconds=0.05)
