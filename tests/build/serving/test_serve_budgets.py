"""A few bytes can claim gigabytes of pixels."""

import threading
from concurrent.futures import wait

import numpy as np
import psutil
import pytest

from boxcar import OverloadedError
from boxcar_server.spec.serving import Limits
from boxcar_server.steps.budget import Budget
from support.answers import assert_answers_frame, encode, numbered_frame
from support.stock import files, frames, stock_client

CAP_BYTES = 4_000_000_000


@pytest.fixture(scope="module")
def huge():
    """A lossless WebP of 100 megapixels, in a few kilobytes."""
    return encode(np.full((10_000, 10_000), 128, np.uint8), "WEBP", lossless=True, method=0, quality=0)


def test_a_request_past_the_budget_is_refused_from_its_headers(toy_server, huge):
    with stock_client(toy_server) as client:
        error = files(client, *[huge] * 8).exception()
    assert error.status() == "StatusCode.INVALID_ARGUMENT"
    assert "800,000,000 pixels" in error.message()


def test_sixteen_clients_with_huge_pictures_stay_under_the_cap_and_spare_others(toy_server, huge):
    processes = [psutil.Process(toy_server.pid), *psutil.Process(toy_server.pid).children()]
    used, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            # Each process maps the same libraries, whose pages a cap does not hold against it.
            used.append(sum(each.rss - each.shared for each in map(psutil.Process.memory_info, processes)))

    (watcher := threading.Thread(target=watch)).start()
    try:
        with stock_client(toy_server) as client:
            refused = [files(client, *[huge] * 8) for _ in range(16)]
            allowed = [files(client, huge) for _ in range(2)]
            assert_answers_frame(frames(client, numbered_frame(3)).result(), 3)
            wait(refused + allowed)
    finally:
        done.set()
        watcher.join()
    assert {future.exception().status() for future in refused} == {"StatusCode.INVALID_ARGUMENT"}
    assert [len(future.result()["num_detections"]) for future in allowed] == [1, 1]
    print(f"MB in use at first and at most: {used[0] >> 20}, {max(used) >> 20}")
    assert max(used) < CAP_BYTES


def test_eight_photos_of_50_megapixels_pass_in_one_request(toy_server):
    photo = np.zeros((6144, 8192, 3), np.uint8)
    photo[..., 1] = 255
    with stock_client(toy_server) as client:
        found = files(client, *[encode(photo, "JPEG")] * 8).result()
    assert found["detection_classes"][:, 0].tolist() == [1] * 8


def test_large_pictures_past_a_batchs_budget_are_told_to_wait_and_small_ones_never():
    budget = Budget(Limits())
    budget.spend([(10_000, 10_000)] * 4)
    with pytest.raises(OverloadedError, match="send this request again"):
        budget.spend([(10_000, 10_000)])
    assert budget.spend([(2160, 3840)] * 8)
