"""The blocks of docs/rest.md, run as they stand."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.commands import activated, tool
from support.pages import blocks
from support.toy import LABELS, toy_box, toy_frame

SCALE = 32
BOXES = np.array([toy_box(1, 2, scale=SCALE), toy_box(5, 4, scale=SCALE)])


@pytest.fixture
def run_section(toy_server, tmp_path):
    frame = toy_frame((1, 2, 0, 0.9), (5, 4, 2, 0.6), (3, 6, 1, 0.3), scale=SCALE)
    grain = np.random.default_rng(0).integers(0, 16, frame.shape, np.uint8)
    Image.fromarray(frame + grain).save(tmp_path / "photo.jpg", quality=98)
    assert (tmp_path / "photo.jpg").stat().st_size > 1 << 20  # too long to be an argument
    environment = activated(HTTP=toy_server.http_url.split("/")[2], GRPC=toy_server.grpc_url.split("/")[2])
    programs = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}

    def run(title, *needs):
        for program in needs:
            tool(program)
        return [
            subprocess.check_output([*programs[language], block], cwd=tmp_path, env=environment, text=True)
            for language, block in blocks("docs/rest.md", title)
        ]

    return run


def test_curl(run_section):
    lines, labels = run_section("curl", "curl", "jq")
    objects = [json.loads(line) for line in lines.splitlines()]
    assert [found["box_xyxy"] for found in objects] == pytest.approx(BOXES)
    assert [found["class_id"] for found in objects] == [0, 2]
    assert json.loads(labels) == list(LABELS)


def test_tritonclient(run_section):
    (printed,) = run_section("tritonclient")
    assert json.loads(printed) == pytest.approx(BOXES)


def test_grpcurl(run_section):
    (printed,) = run_section("grpcurl", "grpcurl", "jq")
    assert np.loadtxt(printed.splitlines()) == pytest.approx(BOXES)


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="needs perf_analyzer")
def test_perf_analyzer(run_section):
    files, frames = run_section("perf_analyzer", "jq")
    for report in (files, frames):
        assert float(re.search(r"Concurrency: 2, throughput: ([\d.]+)", report)[1]) > 0
