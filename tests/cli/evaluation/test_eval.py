import json
import subprocess
import sys

import pytest

from boxcar import Client, InvalidInputError
from boxcar_cli.tools.evaluation.categories import match_categories
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.scoring import evaluate
from support.accuracy import assert_expected_accuracy
from support.answers import encode
from support.toy import toy_box, toy_frame

NAMES = {1: "person", 2: "airplane", 4: "traffic light"}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["person", "airplane", "traffic light"], {0: 1, 1: 2, 2: 4}),
        (["Traffic_Light", "airplane", "person"], {0: 4, 1: 2, 2: 1}),
        (["person", "aeroplane", "traffic light"], {0: 1, 1: 2, 2: 4}),
        (["__background__", "person", "airplane", "N/A", "traffic light"], {1: 1, 2: 2, 4: 4}),
        (["airplane", "dog", "cat"], {0: 2}),
        (["person"], {0: 1}),
        (["0"], {0: 1}),
        (["0", "1", "2"], {0: 1, 1: 2, 2: 4}),
        (["background", "1", "2", "3"], {1: 1, 2: 2, 3: 4}),
        (["0", "1", "2", "3", "4"], {1: 1, 2: 2, 4: 4}),
    ],
)
def test_classes_find_their_categories(labels, expected):
    assert match_categories(labels, NAMES) == expected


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


def test_the_command_writes_its_figures(toy_server, coco, tmp_path):
    (tmp_path / "coco.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    command = f"-m boxcar_cli eval --url {toy_server.http_url} --coco coco.json --images . --json out/ap.json"
    printed = subprocess.check_output([sys.executable, *command.split()], cwd=tmp_path, text=True)
    figures = json.loads((tmp_path / "out" / "ap.json").read_text())
    assert [figures[key] for key in ("box_ap", "box_ap50", "mask_ap50")] == pytest.approx([1, 1, 1])
    assert figures["mask_ap"] > 0.7
    assert "box   AP 1.0000" in printed


def test_the_figures_never_overwrite_the_annotations(toy_server, coco, tmp_path):
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    command = f"-m boxcar_cli eval --url {toy_server.http_url} --coco coco.json --images . --json ./coco.json"
    ended = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, text=True, capture_output=True)
    assert "is also an input" in ended.stderr
    assert json.loads((tmp_path / "coco.json").read_text()) == coco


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
        (lambda coco: coco["annotations"][0].update(bbox=["1"] * 4), "annotation 1 must be four numbers"),
        (
            lambda coco: [image.update(id=str(image["id"])) for image in coco["images"]],
            "of the listed images",
        ),
        (lambda coco: coco["images"][1].update(file_name="c.png"), r"missing: .*c\.png"),
        (lambda coco: coco["images"][1].update(width=512), "annotated as 512x256"),
    ],
)
def test_a_bad_file_is_explained(score, coco, spoil, message):
    spoil(coco)
    with pytest.raises(InvalidInputError, match=message):
        score(coco)


@pytest.mark.parametrize("model_file", ["yolov8n.onnx", "yolo26n-seg-raw.onnx"])
def test_real_models_score_as_their_references(model_file, data):
    assert_expected_accuracy(model_file, data)
