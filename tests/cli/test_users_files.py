"""No command replaces a file that it did not write, however it ends."""

import json
import os
import random
import resource
import shutil
import signal
import stat
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

from boxcar_cli.tools.outputs import Outputs, input_files
from support.commands import run_boxcar
from support.video import numbered_video, read_video, save_picture, video_frame, write_video

DETECT = "detect in/a.jpg in/clip.mov --json a.jsonl --csv a.csv --coco-json out/a.json --yolo out --save out"
DETECTED = "a.jsonl a.csv out/a.json out/a.txt out/clip_000002.txt out/names.yaml out/a.jpg out/clip.mp4"
EVAL = "eval --coco in/truth.json --images in --json out/a.json"
BENCH = "bench in/a.jpg --seconds .01 --batch 1 --concurrency 1 --processes 1 --json out/a.json"
NEIGHBOURS = "a.json a.jsonl.tmp out/a-2.jpg out/a.png out/clip.mov out/clip.mp4.part out/draft out/b/a.txt"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    save_picture(folder / "a.jpg", video_frame(9))
    numbered_video(folder / "clip.mov", 3)
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [12, 12, 24, 24]}],
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    return folder


@pytest.fixture
def home(inputs, tmp_path):
    shutil.copytree(inputs, tmp_path / "in")
    return tmp_path


@pytest.fixture
def run(run_in, toy_server, home):
    def run(line, **options):
        status, _, printed = run_in(home, *line.split(), "--url", toy_server.grpc_url, **options)
        assert "Traceback" not in printed
        return status, printed

    return run


def put(path, content=b"the user's own"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "mine"),
    [
        ("detect in/clip.mov --save .", "clip.mp4"),
        ("detect in/a.jpg --save album", "album/a.jpg"),
        ("detect in/a.jpg --save in", "in/a-2.jpg"),
        ("detect in/a.jpg --coco-json instances.json", "instances.json"),
        ("detect in/clip.mov --yolo labels", "labels/clip_000002.txt"),
        (EVAL, "out/a.json"),
    ],
)
def test_a_file_in_the_way_stops_the_command_until_overwrite_is_given(run, home, line, mine):
    put(home / mine)
    before = contents(home)
    status, printed = run(line)
    assert status == 1 and mine in printed and "--overwrite" in printed
    assert contents(home) == before
    assert run(f"{line} --overwrite")[0] == run(line)[0] == 0
    assert (home / mine).read_bytes() != before[home / mine]


def test_the_demo_stops_before_it_loads_its_model(run_in, home):
    mine = put(home / "out/demo/a.jpg")
    status, _, printed = run_in(home, "demo", "in/a.jpg")
    assert status == 1 and "out/demo/a.jpg is in the way" in printed
    assert mine.read_bytes() == b"the user's own"


def test_overwrite_never_replaces_a_file_that_a_spec_names(run_in, home, toy_model):
    labels = put(home / "labels.txt")
    (home / "boxcar.yaml").write_text(f"source: {toy_model}\nlabels: labels.txt\n")
    arguments = "--model", "boxcar.yaml", "--json", "labels.txt", "--overwrite"
    status, _, printed = run_in(home, "detect", "in/a.jpg", *arguments)
    assert status == 1 and "is also an input" in printed
    assert labels.read_bytes() == b"the user's own"


@pytest.mark.parametrize("line", ["sample: [album]", "sample: ['album/*.jpg']", "calibrate: album"])
def test_overwrite_never_replaces_a_picture_that_a_spec_learns_from(home, toy_model, line):
    mine = shutil.copytree(home / "in", home / "album") / "a.jpg"
    (spec := home / "boxcar.yaml").write_text(f"source: {toy_model}\n{line}\n")
    with pytest.raises(ValueError, match="is also an input"):
        Outputs(input_files(str(spec), ()), overwrite=True).write(mine, b"drawn on")
    assert mine.read_bytes() == (home / "in/a.jpg").read_bytes()


@pytest.mark.parametrize("through_a_spec", [False, True])
@pytest.mark.parametrize(
    ("model", "part"),
    [
        ("m", "config.json"),
        ("m", "model.safetensors"),
        ("m", "model.safetensors.index.json"),
        ("m/a.onnx", "config.json"),
        ("m/a.onnx", "a.data"),
    ],
)
def test_overwrite_never_replaces_a_part_of_the_model(home, toy_model, model, part, through_a_spec):
    put(home / "m/config.json", b'{"model_type": "detr"}')
    put(home / "m/model.safetensors")
    put(home / "m/model.safetensors.index.json")
    external = {"save_as_external_data": True, "location": "a.data", "size_threshold": 0}
    onnx.save(onnx.load(toy_model), home / "m/a.onnx", **external)
    (home / "boxcar.yaml").write_text(f"source: {model}\n")
    outputs = Outputs(
        input_files(str(home / ("boxcar.yaml" if through_a_spec else model)), ()), overwrite=True
    )
    with pytest.raises(ValueError, match="is also an input"):
        outputs.claim(home / "m" / part)
    outputs.write(put(home / "m/results.json"), b"new")


@pytest.mark.parametrize("flags", ["--save drawn.jpg", "--save drawn.MP4", "--yolo drawn.jpg"])
def test_no_folder_is_made_with_the_name_of_a_picture_or_video(run, home, flags):
    status, printed = run(f"detect in/a.jpg {flags}")
    assert status == 1 and "takes a folder, such as drawn." in printed
    assert not list(home.glob("drawn*"))


def test_overwrite_never_replaces_an_input(run, home):
    before = contents(home)
    status, printed = run(f"{EVAL} --json in/truth.json --overwrite")
    assert status == 1 and "is also an input" in printed
    assert contents(home) == before


def test_an_empty_file_a_pipe_and_a_device_are_no_obstacle(run, home):
    put(home / "empty.csv", b"")
    os.mkfifo(pipe := home / "pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)).start()
    assert run("detect in/a.jpg --csv empty.csv --json pipe --coco-json /dev/null")[0] == 0
    reader.join()
    assert json.loads(read[0])["source"] == "in/a.jpg" and "red" in (home / "empty.csv").read_text()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_a_file_is_known_where_there_are_no_extended_attributes(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "setxattr")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for text in ("first", "second"):
        Outputs().write(tmp_path / "a.json", text)
    put(tmp_path / "a.json", b"edited")
    with pytest.raises(ValueError, match="in the way"):
        Outputs().write(tmp_path / "a.json", "third")


@pytest.mark.parametrize(
    ("line", "outputs", "changes", "rounds"),
    [
        (f"{DETECT} --transport raw", DETECTED, 45, 10),
        (EVAL, "out/a.json", 3, 4),
        (BENCH, "out/a.json", 3, 2),
    ],
    ids=["detect", "eval", "bench"],
)
def test_scattered_files_outlast_runs_and_kills(run, home, line, outputs, changes, rounds):
    chance, outputs = random.Random(line), [home / name for name in outputs.split()]
    mine, statuses = contents(home), set()
    for number in range(rounds):
        neighbour = home / chance.choice(NEIGHBOURS.split())
        mine[neighbour] = put(neighbour, chance.randbytes(40)).read_bytes()
        obstacle = chance.choice(outputs) if number % 3 == 1 else None
        if obstacle:  # an output that was edited, or a file of the user's with that name
            put(obstacle, (obstacle.read_bytes() if obstacle.exists() else b"")[:-1] + b"\xff")
            mine[obstacle] = obstacle.read_bytes()
        status, printed = run(line, killed_at=chance.randint(1, changes))
        assert {path: path.read_bytes() for path in mine} == mine
        assert status in ((1,) if obstacle else (0, -signal.SIGKILL)), printed
        statuses.add(status)
        if obstacle:
            assert obstacle.name in printed
            obstacle.unlink(), mine.pop(obstacle)
    assert -signal.SIGKILL in statuses
    assert run(line)[0] == 0 and all(path.stat().st_size for path in outputs)
    assert {path: path.read_bytes() for path in mine} == mine


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    frames = np.random.default_rng(0).integers(0, 256, (150, 64, 64, 3), np.uint8)
    return write_video(tmp_path_factory.mktemp("noise") / "noise.mp4", frames)


def test_a_video_that_is_cut_by_a_kill_plays(run, home, noise):
    assert run(f"detect {noise} --save out --transport raw", killed_at=6)[0] == -signal.SIGKILL
    assert 25 <= len(read_video(home / "out/noise.mp4")) < 150
    assert run(f"detect {noise} --save out")[0] == 0
    assert len(read_video(home / "out/noise.mp4")) == 150


@pytest.mark.parametrize("flag", ["--save", "--json"])
def test_a_full_disk_is_an_error_and_leaves_whole_frames(toy_server, tmp_path, noise, flag):
    limit = {"--save": 120_000, "--json": 5000}[flag]
    done = run_boxcar(
        *("detect", noise, "--url", toy_server.http_url, "--transport", "raw", flag, tmp_path / "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 1 and "File too large" in done.stderr and "Traceback" not in done.stderr
    if flag == "--save":
        assert 25 <= len(read_video(tmp_path / "out/noise.mp4")) < 150
    else:
        frames = [json.loads(line)["frame"] for line in Path(tmp_path, "out").read_text().splitlines()]
        assert frames == list(range(len(frames))) and frames
