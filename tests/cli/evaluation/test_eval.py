import json
import shlex

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from boxcar import Client, InvalidInputError
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.scoring import evaluate
from support.accuracy import assert_expected_accuracy
from support.answers import encode
from support.toy import toy_box, toy_frame, write_toy_model


@pytest.fixture
def coco(tmp_path):
    """Three patches in two photos, annotated as tools do: ids from 0, no areas, categories reordered."""
    (tmp_path / "a.png").write_bytes(encode(toy_frame((1, 1, 0, 1), (4, 4, 2, 1), scale=4)))
    (tmp_path / "b.png").write_bytes(encode(toy_frame((2, 5, 0, 1), scale=4)))

    def annotation(number, image, row, column, category):
        x, y, *_ = toy_box(row, column, scale=4).tolist()
        outline = [x + 4, y + 4, x + 44, y + 4, x + 44, y + 44, x + 4, y + 44]
        return {
            "id": number,
            "image_id": image,
            "category_id": category,
            "bbox": [x, y, 48, 48],
            "segmentation": [outline],
        }

    return {
        "images": [
            {"id": n, "file_name": f"{name}.png", "width": 256, "height": 256} for n, name in enumerate("ab")
        ],
        "categories": [{"id": 7, "name": "Blue"}, {"id": 9, "name": "Red"}],
        "annotations": [annotation(0, 0, 1, 1, 9), annotation(1, 0, 4, 4, 7), annotation(2, 1, 2, 5, 9)],
    }


@pytest.fixture
def score(toy_server, tmp_path):
    def score(content, **options):
        (tmp_path / "coco.json").write_text(json.dumps(content))
        with Client(toy_server.grpc_url) as client:
            return evaluate(client, Dataset(tmp_path / "coco.json", tmp_path), **options)

    return score


def test_the_command_writes_its_figures(run_in, toy_server, coco, tmp_path):
    (tmp_path / "coco.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    command = f"eval --url {toy_server.http_url} --coco coco.json --images . --json out/ap.json --plot pr.svg"
    _, printed, _ = run_in(tmp_path, *command.split())
    figures = json.loads((tmp_path / "out" / "ap.json").read_text())
    assert [figures[key] for key in ("box_ap", "box_ap50", "mask_ap50")] == [1, 1, 1]
    assert figures["mask_ap"] > 0.7
    assert [(each["label"], each["instances"]) for each in figures["per_class"]] == [("red", 2), ("blue", 1)]
    assert "box   AP 1.0000" in printed
    assert "2: blue" in (tmp_path / "pr.svg").read_text()


def test_the_printed_thresholds_give_the_printed_precision_and_recall(run_in, toy_server, coco, tmp_path):
    """Red's objects outscore a false one. Blue has a false one between two, and a third that is missed."""
    reds = (1, 1, 0, 0.9), (1, 4, 0, 0.8), (1, 6, 0, 0.6)
    blues = (4, 1, 2, 0.5), (4, 4, 2, 0.4), (4, 6, 2, 0.2), (6, 1, 2, 0.1), (6, 3, 2, 0.1)
    (tmp_path / "a.png").write_bytes(encode(toy_frame(*reds, *blues, scale=4)))
    truths = [(1, 1, 9), (1, 4, 9), (4, 1, 7), (4, 6, 7), (6, 6, 7)]
    coco["images"].pop()
    coco["annotations"] = [
        {"image_id": 0, "category_id": category, "bbox": [*toy_box(row, column, scale=4)[:2], 48, 48]}
        for row, column, category in truths
    ]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    target = "--url", toy_server.grpc_url
    _, printed, _ = run_in(tmp_path, "eval", *target, "--coco", "coco.json", "--images", ".")
    _, red, blue, *_, flag = printed.splitlines()
    assert red.split() == ["red", "2", "1.000", "1.000", "1.000", "1.000", "0.7"]
    assert blue.split() == ["blue", "3", "0.554", "0.554", "0.667", "0.667", "0.15"]
    assert run_in(tmp_path, "detect", "a.png", *target, *shlex.split(flag))[1].endswith(": 3 blue, 2 red\n")


def each(coco, part, change):
    for entry in coco[part]:
        entry.update(change(entry))


def as_cvat_masks(coco):
    for entry in coco["annotations"]:
        pixels = coco_mask.decode(coco_mask.frPyObjects(entry["segmentation"], 256, 256)).ravel("F")
        counts = np.diff(np.flatnonzero(np.diff(pixels)) + 1, prepend=0, append=256 * 256).tolist()
        entry.update(iscrowd=1, segmentation={"size": [256, 256], "counts": counts})


FORMS = {
    "image ids as text": lambda coco: each(coco, "annotations", lambda a: {"image_id": str(a["image_id"])}),
    "ids as floats": lambda coco: each(coco, "images", lambda image: {"id": float(image["id"])}),
    "ids as words": lambda coco: [
        each(coco, "categories", lambda category: {"id": f"c{category['id']}"}),
        each(coco, "annotations", lambda a: {"category_id": f"c{a['category_id']}"}),
    ],
    "boxes as text": lambda coco: each(coco, "annotations", lambda a: {"bbox": list(map(str, a["bbox"]))}),
    "Roboflow's category 0": lambda coco: coco["categories"].insert(0, {"id": 0, "name": "red"}),
    "Label Studio's paths": lambda coco: coco["images"][0].update(file_name="/data/upload/1/a.png"),
    "Windows paths": lambda coco: coco["images"][0].update(file_name="C:\\Users\\me\\a.png"),
    "a box dragged backwards": lambda coco: coco["annotations"][0].update(bbox=[72, 72, -48, -48]),
    "a stray click": lambda coco: coco["annotations"].append(
        {**coco["annotations"][0], "bbox": [5, 5, 0, 0]}
    ),
    "a box saved twice": lambda coco: coco["annotations"].append(coco["annotations"][0]),
    "an image taken out": lambda coco: coco["annotations"].append({**coco["annotations"][0], "image_id": 5}),
    "flat outlines": lambda coco: each(coco, "annotations", lambda a: {"segmentation": a["segmentation"][0]}),
    "CVAT's masks": as_cvat_masks,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_perfect_model_scores_one_on_what_tools_write(score, coco, form):
    FORMS[form](coco)
    accuracy = score(coco)
    assert (accuracy.box_ap, accuracy.mask_ap50) == (1, 1)
    assert [each.instances for each in accuracy.per_class] == [2, 1]


def test_a_box_may_overhang_its_picture_or_be_left_to_its_outline(score, coco, tmp_path):
    (tmp_path / "b.png").write_bytes(encode(toy_frame((0, 0, 0, 1), scale=4)))
    coco["annotations"][2].update(bbox=[-30, -30, 70, 70])
    coco["annotations"][0].update(bbox=[], segmentation=[[24, 24, 72, 24, 72, 72, 24, 72]])
    assert score(coco).box_ap == 1


def test_a_picture_may_hold_more_than_a_hundred_objects(served, tmp_path):
    cells = [(row, column) for row in range(1, 15) for column in range(1, 15)]
    frame = np.zeros((128, 128, 3), np.uint8)
    frame[8:120, 8:120, 0] = 255
    (tmp_path / "a.png").write_bytes(encode(frame))
    (tmp_path / "a.txt").write_text(
        "".join(f"0 {(x + 0.5) / 16} {(y + 0.5) / 16} .09375 .09375\n" for y, x in cells)
    )
    (tmp_path / "data.yaml").write_text("val: .\nnames: [red]\n")
    with Client(served(write_toy_model(tmp_path / "large.onnx", size=128)).grpc_url) as client:
        assert evaluate(client, Dataset(tmp_path / "data.yaml")).box_ap == 1


def test_untidy_numbers_and_stray_outlines_change_no_score(score, coco):
    expected = score(coco)
    coco["images"][0].update(width=256.0, height=256.0)
    coco["images"][1].update(width=None, height=0)
    coco["annotations"][0].update(category_id="9", area=None, iscrowd="0")
    coco["annotations"][1]["segmentation"].insert(0, [1, 1, 2, 2])
    assert score(coco) == expected


def test_a_missed_category_halves_the_score(score, coco):
    coco["annotations"][1]["bbox"][0] = 0
    assert score(coco).box_ap == pytest.approx(0.5)


def test_finding_nothing_scores_zero(score, coco):
    assert score(coco, score=1).box_ap == 0


def test_a_file_without_outlines_has_no_mask_ap(score, coco):
    for entry in coco["annotations"]:
        entry["segmentation"] = []
    accuracy = score(coco)
    assert (accuracy.box_ap, accuracy.mask_ap) == (pytest.approx(1), None)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda coco: coco.pop("annotations"), "lacks 'annotations'"),
        (lambda coco: coco["annotations"].clear(), "must list"),
        (
            lambda coco: coco["annotations"][1].update(bbox=[1, 2, np.nan, 4]),
            r"annotation 2 \(id 1, .*four numbers",
        ),
        (
            lambda coco: coco["annotations"][0].update(segmentation=[[1, 2, 3, 4, 5, 1e12]]),
            "annotation 1 .*x and y",
        ),
        (lambda coco: coco["images"][1].update(id=0), "two images have the id 0"),
        (lambda coco: coco["images"][1].update(file_name="old/a.png"), r"but only .*a\.png is there"),
        (lambda coco: each(coco, "annotations", lambda _: {"image_id": 9}), "labels no object"),
        (lambda coco: coco["images"][1].update(file_name="c.png"), r"missing: .*c\.png"),
        (lambda coco: coco["images"][1].update(width=512), "annotated as 512x256"),
    ],
)
def test_a_bad_file_is_explained(score, coco, spoil, message):
    spoil(coco)
    with pytest.raises(InvalidInputError, match=message):
        score(coco)


@pytest.mark.accuracy
@pytest.mark.parametrize("model_file", ["yolov8n.onnx", "yolo26n-seg-raw.onnx"])
def test_real_models_score_as_their_references(model_file, data):
    assert_expected_accuracy(model_file, data)
