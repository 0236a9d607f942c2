"""The files that people open: CSV, YOLO's labels and pages."""

import csv
import json

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco

from boxcar import Detections, InvalidInputError, Result
from boxcar.sources.finding import find_sources
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.paths import LabelPaths
from boxcar_cli.tools.writers.tables import as_text
from boxcar_cli.tools.writers.yolo_labels import yolo_labels
from support.toy import toy_box, toy_frame
from support.video import numbered_video, save_picture, video_frame


def test_a_row_an_object_and_a_label_file_a_frame(detect, tmp_path):
    save_picture(tmp_path / '=café, "1".png', toy_frame((1, 2, 1, 1.0), (5, 5, 0, 0.8), scale=4))
    save_picture(tmp_path / "blank.png", toy_frame())
    numbered_video(tmp_path / "door.mp4", 11)
    detect(".", "--csv", "a.csv", "--yolo", "labels", "--json", "a.jsonl", "--fps", "5")

    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfsource,frame,time_s,label,")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        green, red, *frames = sorted(csv.DictReader(file), key=lambda row: row["source"])
    assert (green["source"], green["label"], red["class_id"]) == ("'" + '=café, "1".png', "green", "0")
    assert [float(green[side]) for side in ("x1", "y1", "x2", "y2")] == toy_box(1, 2, scale=4).tolist()
    assert [(row["frame"], row["time_s"]) for row in frames] == [("0", "0.0"), ("5", "0.2"), ("10", "0.4")]
    records = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [each["time_s"] for each in records if each["source"] == "door.mp4"] == [0, 0.2, 0.4]

    labels = {path.name: path.read_text() for path in (tmp_path / "labels").iterdir()}
    assert yaml.safe_load(labels.pop("names.yaml")) == {"names": {0: "red", 1: "green", 2: "blue"}}
    class_id, *outline = map(float, labels.pop('=café, "1".txt').splitlines()[0].split())
    drawn = coco.frPyObjects([[256 * value for value in outline]], 256, 256)
    mask = next(each for each in records if "café" in each["source"])["detections"][0]["mask"]
    assert class_id == 1 and coco.iou(drawn, [mask], [0]) > 0.9
    assert labels.pop("blank.txt") == ""
    assert sorted(labels) == ["door_000000.txt", "door_000005.txt", "door_000010.txt"]


@pytest.mark.parametrize(
    "text",
    ["=1+1", " =A1", "\uff1dA1", "+x", "-x", "@x", "\tx", "'x", "007", "1e5", "1-2", "3/4", "MAR1", "True"],
)
def test_what_a_spreadsheet_would_change_is_marked_as_text(text):
    assert as_text(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["person", "A+", "7", "20 km/h", "007.jpg", "2024/a.png", "marker", "猫", ""]
)
def test_other_text_is_left_alone(text):
    assert as_text(text) == text


def labels_of(tmp_path, **columns):
    picture = save_picture(tmp_path / "a.png", toy_frame())
    row = {"scores": np.float32([1]), "class_ids": np.int32([2]), "labels": np.array(["blue"], object)}
    found = Detections(boxes_xyxy=np.float32([[20, 10, 120, 60]]), size_hw=(100, 200), **row, **columns)
    with yolo_labels(Outputs(), LabelPaths(Outputs(), find_sources(picture), tmp_path), ()) as write:
        write(Result(str(picture), 0, 0.0, found, picture))
    return (tmp_path / "a.txt").read_text()


def test_labels_of_boxes_and_keypoints(tmp_path):
    assert labels_of(tmp_path) == "2 0.35 0.35 0.5 0.5\n"
    points = np.float32([[[40, 30, 0.9], [50, 50, 0.1], [210, 30, 0.9]]])
    assert labels_of(tmp_path, keypoints=points) == "2 0.35 0.35 0.5 0.5 0.2 0.3 2 0 0 0 0 0 0\n"


def test_labels_of_rotated_boxes_are_their_corners(tmp_path):
    _, *corners = labels_of(tmp_path, boxes_cxcywha=np.float32([[70, 50, 60, 20, np.pi / 2]])).split()
    assert sorted(np.float64(corners).reshape(4, 2).tolist()) == [
        [0.3, 0.2],
        [0.3, 0.8],
        [0.4, 0.2],
        [0.4, 0.8],
    ]


def test_a_mask_in_pieces_is_one_outline_and_an_empty_one_is_its_box(tmp_path):
    mask = np.zeros((1, 20, 20), np.uint8)
    assert labels_of(tmp_path, box_masks=mask) == "2 0.1 0.1 0.6 0.1 0.6 0.6 0.1 0.6\n"
    mask[0, :8, :6] = mask[0, :8, 14:] = mask[0, 12:, 7:13] = 255
    outline = np.float64(labels_of(tmp_path, box_masks=mask).split()[1:]).reshape(-1, 2) * (200, 100)
    area = coco.area(coco.frPyObjects([outline.ravel().tolist()], 100, 200))[0]
    assert area == pytest.approx(3 * 30 * 20, rel=0.12)


@pytest.mark.parametrize(
    ("pictures", "expected"),
    [
        ("a/x.png b/y.1.jpg", "x.txt y.1.txt"),
        ("a/x.png b/x.jpg", "a/x.txt b/x.txt"),
        ("images/train/x.png images/val/y.png", "train/x.txt val/y.txt"),
        ("a/x.png a/x.jpg", None),
    ],
)
def test_labels_are_named_as_trainers_look_for_them(tmp_path, pictures, expected):
    sources = find_sources([save_picture(tmp_path / name, toy_frame()) for name in pictures.split()])
    if expected:
        paths = LabelPaths(Outputs(), sources, tmp_path)
        assert [paths.of(each.name, 0) for each in sources] == [tmp_path / name for name in expected.split()]
    else:
        with pytest.raises(InvalidInputError, match=r"x\.txt should hold the labels of .*x\.jpg"):
            LabelPaths(Outputs(), sources, tmp_path)


def test_each_page_of_a_tiff_has_its_own_outputs(detect, tmp_path):
    first, second = (Image.fromarray(video_frame(9, class_id)) for class_id in (0, 2))
    first.save(tmp_path / "5.tif", save_all=True, append_images=[second])
    detect("5.tif", "--save", "out", "--yolo", "out", "--coco-json", "a.json")
    saved = {path.name for path in (tmp_path / "out").iterdir()}
    assert saved == {"5.tif.png", "5.tif-page2.png", "5.txt", "5_000001.txt", "names.yaml"}
    found = json.loads((tmp_path / "a.json").read_text())
    assert [(each["image_id"], each["category_id"]) for each in found] == [(5, 0), ("5.tif:1", 2)]


def test_half_a_video_gives_its_frames_the_cause_and_exit_1(detect, tmp_path):
    whole = numbered_video(tmp_path / "a.mp4", 60, options={"movflags": "faststart"}).read_bytes()
    (tmp_path / "a.mp4").write_bytes(whole[: len(whole) * 4 // 5])
    (tmp_path / "notes.jp2").touch()
    out, err = detect(".", "--json", "-", status=1)
    assert 10 < len(out.splitlines()) < 60
    assert "a.mp4: the video is truncated or damaged" in err and "skipped 1 file" in err
