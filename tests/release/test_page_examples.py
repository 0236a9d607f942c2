"""The pages' `boxcar` commands and Python, run on real Triton. The toy model stands in for every ONNX file.

An example that cannot run here is still checked for its flags or its syntax.
docs/rest.md and the tutorial have tests of their own for their shell blocks.
"""

import ast
import asyncio
import inspect
import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxcar import Client
from boxcar_build import build, serve
from support.commands import FREE_PORTS, boxcar, running, verb
from support.operating import is_ready
from support.pages import PAGES, blocks
from support.toy import SIZE, deepened, toy_frame, write_toy_model
from support.video import numbered_video

CANNOT_RUN = re.compile(
    r"""\w+://(?!localhost:800[012]\b) | --host | host=   # another machine
    | --device[ =]gpu | tensorrt | cupy | cuda              # a GPU
    | torch | build\(model\b                                # PyTorch
    | boxcar\ demo | detr-resnet                            # the hub; tests/detr runs the demo
    """,
    re.VERBOSE,
)
FRAME = toy_frame((1, 2, 0, 0.9), (5, 4, 1, 0.6), scale=2)
LABELS = ("person", "car", "dog")


def commands():
    """Each once, though several pages may show it."""
    pages = (page for page in PAGES if page != "docs/tutorial.md")
    text = "\n".join(code for page in pages for _, code in blocks(page)).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?(?:uv run )?(?:\w+=(?:\$\(.*?\)|\S+) )*(boxcar \w.*)", text, re.MULTILINE)
    lines = (re.sub(r"(?<!\S)[\w.-]+\.onnx", "model.onnx", line) for line in lines)
    return sorted({shlex.join(shlex.split(line, comments=True)) for line in lines})


def python_of(page):
    return [code for language, code in blocks(page) if language == "python"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The files that the pages speak of."""
    folder = tmp_path_factory.mktemp("pages")
    model = deepened(write_toy_model(folder / "model.onnx", labels=LABELS))
    for name in ("street.jpg", "photo.jpg", "photos/a.jpg", "other-photos/a.jpg", "images/a.jpg"):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(FRAME).save(folder / name, quality=95)
    numbered_video(folder / "door.mp4", 3)
    shutil.copy(folder / "door.mp4", folder / "one-by-one-person-detection.mp4")
    (folder / "cameras.yaml").write_text("- {source: door.mp4, lines: {entrance: [0, 50, 99, 50]}}\n")
    (folder / "data.yaml").write_text(f"val: images\nnames: {list(LABELS)}\n")
    (folder / "labels").mkdir()
    (folder / "labels/a.txt").write_text("0 0.3125 0.1875 0.1875 0.1875\n")
    (folder / "cameras.txt").write_text("door.mp4\n")
    (folder / "labels.txt").write_text("\n".join(LABELS))
    (folder / "boxcar.yaml").write_text("source: model.onnx\n")
    outline = [28, 12, 52, 12, 52, 36, 28, 36]
    person = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [28, 12, 24, 24], "segmentation": [outline]}
    image = {"id": 1, "file_name": "a.jpg", "height": 2 * SIZE, "width": 2 * SIZE}
    coco = {"images": [image], "categories": [{"id": 1, "name": "person"}], "annotations": [person]}
    (folder / "instances.json").write_text(json.dumps(coco))
    for repository in ("models", "repository"):
        build(model, folder / repository)
    return folder


@pytest.fixture(scope="module")
def server(originals, tmp_path_factory):
    repository = shutil.copytree(originals / "models", tmp_path_factory.mktemp("served") / "models")
    build(originals / "model.onnx", repository, name="yolo", topology="fused", outputs=["efficient-nms"])
    with serve(repository) as server:
        yield server


@pytest.fixture
def localized(originals, server, tmp_path, monkeypatch):
    """Moves into a copy of the files, and gives a function that points an example at them and the server."""
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "home"))
    urls = {"8000": server.http_url, "8001": server.grpc_url, "8002": server.metrics_url}
    addresses = {port: url.split("/")[2] for port, url in urls.items()}
    monkeypatch.setenv("GRPC", addresses["8001"])

    def localize(text):
        text = re.sub(r"(?<=Client\()(?=\)|(?!url)\w+=)", '"grpc://localhost:8001", ', text)
        text = re.sub(r'"[\w.-]+\.onnx"', '"model.onnx"', text)
        return re.sub(r"localhost:(\d+)", lambda match: addresses[match[1]], text)

    return localize


@pytest.mark.parametrize("line", [line for line in commands() if not CANNOT_RUN.search(line)])
def test_a_command_runs(line, localized, run_in):
    _, name, *arguments = shlex.split(localized(line).replace("--web-port 8003", "--web-port 0"))
    if name == "serve":
        with running(boxcar(name, *FREE_PORTS, *arguments)) as started:
            assert is_ready(started)
    else:
        brief = ["--seconds=0.1", "--batch=1", "--concurrency=1"] if name == "bench" else []
        status, out, err = run_in(Path.cwd(), name, *arguments, *brief)
        assert status == 0, out + err


@pytest.mark.parametrize("line", [line for line in commands() if CANNOT_RUN.search(line)])
def test_a_command_that_cannot_run_here_has_real_flags(line):
    _, name, *arguments = shlex.split(line)
    flags = {word.partition("=")[0] for word in itertools.takewhile("--".__ne__, arguments) if word[0] == "-"}
    assert flags <= {flag for parameter in verb(name).params for flag in parameter.opts}


@pytest.mark.parametrize("page", list(filter(python_of, PAGES)))
def test_the_python_runs(page, localized, server):
    with Client(server.grpc_url) as client:
        given = {"client": client, "frame": FRAME, "frames": [FRAME] * 2, "uploads": ["street.jpg"] * 2}
        given |= {"pixels_nchw": np.zeros((1, 3, SIZE, SIZE), "f"), "asyncio": asyncio, "Image": Image}
        names = {}
        for code in python_of(page):
            runs = not CANNOT_RUN.search(code)
            compiled = compile(
                localized(code) if runs else code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            )
            if runs and inspect.iscoroutine(result := eval(compiled, names := names | given)):
                asyncio.run(result)
