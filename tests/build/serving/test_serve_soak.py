"""The short versions of benchmarks/soak.py and benchmarks/overload.py."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support import ROOT
from support.toy import toy_frame

BENCHMARKS = ROOT / "benchmarks"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(48):
        patches = (*divmod(number + 8, 8), number % 3, 1.0), (0, number % 8, 0, 0.2 + number / 100)
        Image.fromarray(toy_frame(*patches)).save(folder / f"{number}.png")
    return folder


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, BENCHMARKS / script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("keys", [{"topology": "ensemble"}, {}], ids=["ensemble", "fused"])
def test_ten_clients_get_their_own_answers_among_malformed_requests(served, toy_model, photos, keys):
    """So short a run ends before the allocators have settled: test_serve_overload.py checks memory."""
    server, routes = (
        served(toy_model, **keys),
        ["grpc", "http", "reference", "shm", *["packets"] * (not keys)],
    )
    where = "--url", server.grpc_url, "--http-url", server.http_url, "--photos", photos
    printed = run(
        "soak.py", *where, "--clients=10", "--frames=500", "--no-large-pictures", "--routes", *routes
    )
    assert " 0 wrong" in printed
    assert "refused: 0" not in printed


def test_the_overload_benchmark_reports_each_load(toy_server, photos):
    printed = run(
        "overload.py", "--url", toy_server.grpc_url, "--photos", photos, "--seconds=0.3", "--senders=1"
    )
    assert printed.count("× |") == 6


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([(0, 0.91), (100, 0.5), (200, 0.26)], "same"),
        ([(0, 0.9), (100, 0.5)], "tie"),
        ([(0, 0.9), (105, 0.5), (200, 0.26)], "tie"),
        ([(0, 0.9), (200, 0.26)], "wrong"),
        ([(0, 0.9), (300, 0.5), (200, 0.26)], "wrong"),
        ([(0, 0.7), (100, 0.5), (200, 0.26)], "wrong"),
        ([(0, 0.9), (100, 0.5), (200, 0.26), (300, 0.2)], "wrong"),
        ([], "wrong"),
    ],
)
def test_the_soak_allows_for_rounding_and_nothing_else(rows, verdict):
    traffic = runpy.run_path(str(BENCHMARKS / "traffic.py"))

    def answer(rows):
        boxes = np.reshape([(left, 0, left + 50, 50) for left, _ in rows], (-1, 4))
        return traffic["Answer"](boxes, np.float32([score for _, score in rows]), np.zeros(len(rows)))

    own = answer([(0, 0.9), (100, 0.5), (200, 0.26)])
    assert traffic["judge"](answer(rows), own, score=0.25, iou=0.45) == verdict
