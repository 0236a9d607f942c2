"""Regions, tiles, tracks, lines and zones on the command line and in a YAML list."""

import csv
import json
import re
import shlex

import numpy as np
import pytest

from boxcar import InvalidInputError, Line, Zone
from boxcar_cli.tools.counting.source_list import plan_sources
from boxcar_cli.tools.counting.views import View
from boxcar_cli.tools.writers.overlay import LINE_COLOUR, ZONE_COLOUR
from support.pages import blocks
from support.toy import toy_box, toy_frame
from support.video import read_video, save_picture, write_video

GATE, MAT = "gate=128,256,128,0", "mat=96,0,160,0,160,96,96,96"
"""A line drawn upwards counts walkers to the right as in. Only red steps on the mat."""


def walkers():
    """Red walks to the right, and green below it to the left, a cell every four frames."""
    return [toy_frame((1, step // 4, 0, 1.0), (6, 7 - step // 4, 1, 1.0), scale=4) for step in range(32)]


@pytest.fixture
def walk(tmp_path):
    return write_video(tmp_path / "walk.mp4", walkers())


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_lines_and_zones_give_events_totals_and_drawings(detect, walk, tmp_path):
    out, _ = detect(
        "walk.mp4", "--line", GATE, "--zone", MAT, "--events", "e.jsonl", "--csv", "a.csv", "--save", "out"
    )
    line, zone = out.splitlines()
    assert line == "walk.mp4 line gate: 1 in (1 red), 1 out (1 green)"
    assert zone.startswith("walk.mp4 zone mat: 1 entered (1 red), 1 left after 0.") and zone.endswith(
        "0 inside"
    )

    events = records((tmp_path / "e.jsonl").read_text())
    reds = [(each["name"], each["kind"], each["direction"]) for each in events if each["label"] == "red"]
    assert reds == [("mat", "enter", None), ("gate", "cross", "in"), ("mat", "exit", None)]
    assert all(each["source"] == "walk.mp4" and each["time_s"] == each["frame"] / 25 for each in events)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        tracks = {(row["label"], int(row["track_id"])) for row in csv.DictReader(file)}
    assert tracks == {(each["label"], each["track_id"]) for each in events} and len(tracks) == 2

    first, *_, last = (frame.astype(int) for frame in read_video(tmp_path / "out/walk.mp4"))
    assert np.corrcoef(first[150, 128], LINE_COLOUR)[0, 1] > 0.9 and first[150, 128].max() > 99
    assert np.corrcoef(first[80, 96], ZONE_COLOUR)[0, 1] > 0.9
    assert first[47:50, 70].max() < 30 < last[47:50, 70].max()  # red's trail
    assert np.abs(first - last)[:12, 96:200].max() > 99  # the counts


def test_without_files_events_are_printed_and_totals_spare_stdout(detect, tmp_path):
    for number, frame in enumerate(walkers()):
        save_picture(tmp_path / f"stills/{number}.png", frame)
    out, err = detect("stills", "--line", GATE, "--classes", "red", "--zone", "far=900,0,999,0,999,99")
    event, line, _ = out.splitlines()
    assert event.endswith("red #1 crossed gate inwards") and line == "stills/ line gate: 1 in (1 red), 0 out"
    assert "'far' lies outside the 256x256 frame" in err
    out, err = detect("stills", "--line", GATE, "--json", "-")
    assert {each["track_id"] for frame in records(out) for each in frame["detections"]} == {1, 2}
    assert "line gate: 1 in" in err


def test_each_source_of_a_yaml_list_has_its_own(detect, walk, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/cameras.yaml").write_text(
        "- {name: =front, source: ../walk.mp4, roi: [0, 0, 256, 128]}\n"
        "- name: back\n  source: ../walk.mp4\n  lines:\n    gate: [[128, 128], [128, 256]]\n"
        "- {name: broken, source: gone.mp4}\n"
    )
    out, err = detect("site/cameras.yaml", "--line", GATE, "--events", "e.csv", "--save", "out", status=1)
    assert out.splitlines() == [
        "=front line gate: 1 in (1 red), 0 out",
        "back line gate: 1 in (1 green), 0 out",
    ]
    assert "broken: no such file" in err
    with (tmp_path / "e.csv").open(encoding="utf-8-sig") as file:
        assert sorted(row["source"] for row in csv.DictReader(file)) == ["'=front", "back"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["back.mp4", "front.mp4"]


def plan_of(tmp_path, text):
    (tmp_path / "a.YAML").write_bytes(text.encode())
    return plan_sources([str(tmp_path / "a.YAML")], View(), "centre")


@pytest.mark.parametrize(
    "text",
    [
        "- {name: no, source: 0, roi: [1, 2, 30, 40], lines: {7: [0, 5, 9, 5]},"
        " zones: {z: [0, 0, 9, 0, 9, 9]}}",
        "\ufeffsources:\r\n  no:\r\n    source: 0\r\n    roi: 1,2,30,40\r\n    lines: 7=0,5,9,5\r\n"
        "    zones:\r\n    - z: [(0, 0), (9, 0), (9, 9)] # the yard",
        "no: {source: 0, roi: [[1, 2], [30, 40]], anchor: Center,"
        " lines: ['7=0,5,9,5'], zones: {z: '0,0,9,0,9,9'}}",
    ],
)
def test_a_list_as_people_type_it(tmp_path, text):
    view = View((1, 2, 30, 40), (Line("7", (0, 5), (9, 5)),), (Zone("z", [(0, 0), (9, 0), (9, 9)]),))
    assert plan_of(tmp_path, text).views == {"no": view}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is no list of sources"),
        ("source: model.onnx", "is no list of sources"),
        ("cameras:\n- source: 0", "is no list of sources"),
        ("val: images\nnames: {0: cat}", "is no list of sources"),
        ("door:\n  sorce: door.mp4", "line 2: 'sorce' is not a key. Did you mean `source`"),
        ("- source: 0\n  line: {a: [0, 5, 9, 5]}", "line 2: 'line' is not a key. Did you mean `lines`"),
        ("- source: 0\n  lines:\n    a:", "line 3: line 'a' takes X1,Y1,X2,Y2"),
        ("- source: 0\n  lines: [0, 5, 9, 5]", "line 2: .* takes a name and points"),
        ("- source: 0\n  zones: {a: [0, 0, 9, 9]}", "three or more corners"),
        ("- source: 0\n  roi: [0.1, 0.1, 0.5, 0.5]", "line 2: .*not in fractions"),
        ("- name: a", "line 1: each entry needs one `source`"),
        ("- rtsp://me:hunter2@camera/a: {}", r"me:\*\*\*@camera"),
        ("- source:\u00a00\n  name: a", "line 1: a no-break space"),
    ],
)
def test_a_bad_list_is_explained(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        plan_of(tmp_path, text)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--events e.jsonl", "--events needs a --line or a --zone"),
        ("--line 0,5,9,5", "NAME=X1,Y1,X2,Y2"),
        ("--line a=0,5,9,5 --line a=0,6,9,6", "two lines are named 'a'"),
        ("--overlap 0.3", "--overlap goes with --tile"),
        ("--score red=60", "from 0 to 1"),
        ("--score red=0.6 --score red=0.7", "got 'red=0.6,red=0.7'"),
        ("--roi 9,9,1,1", "x1 < x2"),
        ("--roi 0,0,9,9 --roi 9,9,20,20", "a source has one --roi"),
    ],
)
def test_bad_flags_stop_the_command_before_its_model_is_read(run_in, walk, tmp_path, flags, message):
    status, _, err = run_in(tmp_path, "detect", "walk.mp4", "--model", "absent.onnx", *flags.split())
    assert status == 1 and message in err


def test_thresholds_and_regions(detect, tmp_path):
    picture = np.hstack([toy_frame((1, 1, 2, 1.0)), toy_frame((2, 2, 0, 0.5), (5, 5, 1, 0.5))])
    save_picture(tmp_path / "a.png", picture)
    out, _ = detect("a.png", "--roi", "64,0,128,64", "--score", "0.25,green=0.6", "--json", "-")
    (found,) = records(out)[0]["detections"]
    assert (found["label"], found["box_xyxy"]) == ("red", np.add(toy_box(2, 2), (64, 0, 64, 0)).tolist())


def test_class_agnostic_suppresses_across_classes(detect, tmp_path):
    save_picture(tmp_path / "a.png", toy_frame((2, 2, 0, 0.9), (2, 3, 1, 0.8)))
    assert detect("a.png", "--iou", "0.1")[0].endswith(": 1 red, 1 green\n")
    assert detect("a.png", "--iou", "0.1", "--class-agnostic")[0].endswith(": 1 red\n")


def test_tiles_find_small_objects_in_detect_and_eval(detect, run_in, toy_server, tmp_path):
    save_picture(tmp_path / "a.png", np.tile(toy_frame((3, 3, 0, 1.0)), (5, 5, 1)))
    tiles = "--tile", "64", "--overlap", "0"
    out, err = detect("a.png")
    assert out.endswith("nothing\n") and "--tile" in err
    (found,) = records(detect("a.png", *tiles, "--json", "-", "--yolo", ".", "--save", "out")[0])
    assert len(found["detections"]) == 25
    rows = (
        f"0 {(64 * x + 28) / 320} {(64 * y + 28) / 320} .0375 .0375\n" for x in range(5) for y in range(5)
    )
    (tmp_path / "a.txt").write_text("".join(rows))
    (tmp_path / "list.txt").write_text("a.png")
    (tmp_path / "data.yaml").write_text("val: list.txt\nnames: [red]")
    _, out, _ = run_in(tmp_path, "eval", "--url", toy_server.grpc_url, "--data", "data.yaml", *tiles)
    assert "box   AP 1.0000" in out


def test_the_documented_list_is_read(tmp_path):
    (_, text), _ = blocks("docs/detect.md", "Give each camera its own settings")
    gate, shop, _ = plan_of(tmp_path, text).views.values()
    assert (gate.roi, gate.lines[0].end, shop.zones[0].anchor) == ((0, 200, 1920, 1080), (900, 400), "bottom")


def test_the_documented_command_counts_the_people(run_in, data, tmp_path):
    (_, command), (_, shown) = blocks("docs/detect.md", "Count people")
    for file in (data / "video/one-by-one-person-detection.mp4", data / "models/yolov8n.onnx"):
        (tmp_path / file.name).symlink_to(file)
    status, out, err = run_in(tmp_path, *shlex.split(command.replace("\\\n", " "))[1:])
    assert status == 0, err
    stay = re.compile(r"([\d.]+) s on average")
    assert stay.sub("", out) == stay.sub("", shown) and "6 entered" in out
    assert float(stay.search(out)[1]) == pytest.approx(float(stay.search(shown)[1]), abs=0.5)
