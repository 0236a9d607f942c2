import json
import os
import pty
import signal

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from boxcar_build.importers.onnx.labels import COCO, COCO_BY_ID
from boxcar_cli.tools.evaluation.categories import coco_category_ids
from boxcar_cli.tools.outputs import Outputs
from support.camera import camera
from support.commands import run_boxcar
from support.operating import wait_until
from support.toy import toy_box, toy_frame
from support.video import RATE, numbered_video, read_video, save_picture, video_frame


def test_json_lines_and_coco_results(detect, tmp_path):
    save_picture(
        tmp_path / "in/007.PNG", toy_frame((1, 2, 1, 1.0), (5, 5, 0, 1.0), (3, 6, 2, 0.4))[:48].copy()
    )
    save_picture(tmp_path / "in/8.png", toy_frame())
    out, _ = detect(
        "in", "--json", "-", "--coco-json", "new/coco.json", "--classes", "green, 2", "--score", ".5"
    )
    first, second = map(json.loads, out.splitlines())
    (found,) = first.pop("detections")
    assert first == {"source": "in/007.PNG", "frame": 0, "time_s": 0, "width": 64, "height": 48}
    assert second["detections"] == []
    mask = found.pop("mask")
    score = pytest.approx(1, abs=1e-3)
    assert found == {"box_xyxy": toy_box(1, 2).tolist(), "score": score, "class_id": 1, "label": "green"}
    assert mask["size"] == [48, 64]
    assert coco.toBbox(mask) == pytest.approx([16, 8, 8, 8], abs=2)
    expected = {
        "image_id": 7,
        "category_id": 1,
        "bbox": [14, 6, 12, 12],
        "score": score,
        "segmentation": mask,
    }
    assert json.loads((tmp_path / "new/coco.json").read_text()) == [expected]


@pytest.mark.parametrize(
    ("labels", "first", "last"),
    [(COCO, (0, 1), (79, 90)), (("background", *COCO), (1, 1), (80, 90)), (COCO_BY_ID, (1, 1), (90, 90))],
)
def test_cocos_classes_get_cocos_ids(labels, first, last):
    ids = list(coco_category_ids(labels).items())
    assert (ids[0], ids[-1], len(ids)) == (first, last, 80)
    assert coco_category_ids(["person"]) == {0: 1} and not coco_category_ids(["person", "helmet"])


def test_a_model_file_needs_no_name_but_takes_one(toy_model, tmp_path):
    picture = save_picture(tmp_path / "a.png", toy_frame((1, 2, 1, 1.0)))
    done = run_boxcar("detect", picture, "--model", toy_model, "--name", "mine")
    assert "1 green" in done.stdout, done.stderr


def test_bad_files_are_reported_and_namesakes_are_all_saved(detect, tmp_path):
    for number, folder in enumerate(("front", "back")):
        save_picture(tmp_path / folder / "still.png", video_frame(number))
        numbered_video(tmp_path / folder / "door.mp4", 10 + number)
    (tmp_path / "back/empty.jpg").touch()
    _, err = detect("front", "gone.mp4", "back", "--save", "out", status=1)
    assert "gone.mp4: no such file" in err
    assert "back/empty.jpg: the image file is empty" in err
    saved = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert saved == ["back_door.mp4", "back_still.png", "front_door.mp4", "front_still.png"]
    assert [len(read_video(tmp_path / "out" / name)) for name in saved[::2]] == [11, 10]


def test_a_run_that_reads_no_frame_spares_earlier_results(detect, tmp_path):
    save_picture(tmp_path / "good.png", toy_frame((1, 2, 1, 1.0)))
    (tmp_path / "empty.jpg").touch()
    files = [tmp_path / "found.jsonl", tmp_path / "coco.json"]
    flags = ["--json", files[0], "--coco-json", files[1]]
    detect("good.png", *flags)
    earlier = [file.read_text() for file in files]
    assert all("score" in text for text in earlier)
    detect("empty.jpg", *flags, status=1)
    assert [file.read_text() for file in files] == earlier


def test_a_flag_taken_for_a_switch_costs_no_photo(detect, tmp_path):
    first, second = (save_picture(tmp_path / name, video_frame(9)) for name in ("a.JPG", "b.JPG"))
    assert "a.JPG would be overwritten" in detect("--json", "a.JPG", "b.JPG", status=1)[1]
    assert first.read_bytes() == second.read_bytes()


def test_repeated_classes_add_up(detect, tmp_path):
    save_picture(tmp_path / "a.png", toy_frame((1, 2, 1, 1.0), (5, 5, 0, 1.0), (3, 6, 2, 1.0)))
    out, _ = detect("a.png", "--classes", "red", "--classes", "green")
    assert "1 red" in out and "1 green" in out and "blue" not in out


def test_outputs_never_overwrite_inputs(detect, tmp_path):
    inputs = [save_picture(tmp_path / "a.png", video_frame(9)), numbered_video(tmp_path / "b.mp4", 3)]
    (listing := tmp_path / "list.txt").write_text("a.png\nb.mp4\n")
    (tmp_path / "link").symlink_to(tmp_path)
    before = [path.read_bytes() for path in (*inputs, listing)]
    detect("list.txt", "--save", "link")
    assert "is also an input" in detect("list.txt", "--json", "link/list.txt", status=1)[1]
    assert [path.read_bytes() for path in (*inputs, listing)] == before
    assert np.asarray(Image.open("a-2.png")).sum() > video_frame(9).sum()
    assert len(read_video("b-2.mp4")) == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_camera_leaves_valid_output(start, tmp_path, stop):
    lines, outputs = tmp_path / "a.jsonl", ("--json", "a.jsonl", "--coco-json", "b.json", "--save", "out")
    with camera() as live, start(live.url, *outputs) as process:
        wait_until(lambda: lines.exists() and lines.read_text().count("\n") >= 10)
        process.send_signal(stop)
        _, err = process.communicate()
    records = [json.loads(line) for line in lines.read_text().splitlines()]
    (video,) = (tmp_path / "out").iterdir()
    assert process.returncode == 130
    assert len(read_video(video)) == len(records) == len(json.loads((tmp_path / "b.json").read_text()))
    assert "Traceback" not in err
    assert "hunter2" not in err + lines.read_text() + video.name


def test_a_terminal_shows_a_row_for_each_camera(start, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "150")
    ours, theirs = pty.openpty()
    with (
        camera() as live,
        start(f"{live.url}[bold]", "--json", "a.jsonl", "--line", "gate=9,0,9,9", stderr=theirs) as process,
    ):
        os.close(theirs)
        shown = b""
        while b"gate: 0 in" not in shown.partition(b"/live[bold]")[2]:
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    assert all(heading in shown for heading in (b"frames/s", b"latency ms", b"dropped", b"reading"))


def test_saved_video_is_what_browsers_play(tmp_path):
    from boxcar_cli.tools.writers.video_file import VideoFile

    video = VideoFile(Outputs(), path := tmp_path / "odd.mp4", (51, 75), RATE)
    for time_s, size in [(0, (51, 75)), (0.04, (51, 75)), (1, (30, 30))]:
        video.add(np.full((*size, 3), (200, 30, 90), np.uint8), time_s)
    video.close()
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 52, 76)
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.04, 1])
        assert container.streams.video[0].frames == 3
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert list(tmp_path.iterdir()) == [path]
    assert np.abs(np.subtract(read_video(path), (200, 30, 90))).max() <= 4
