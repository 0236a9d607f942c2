"""A YOLO data set scores as its COCO form does, however it is laid out or saved."""

import json
import shutil

import pytest
from PIL import Image

from boxcar import Client, InvalidInputError
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.scoring import evaluate
from support.toy import toy_frame
from support.video import save_picture

NAMES = "names:\n  0: red\n  1: green\n  2: blue\n"
ROWS = "0 0.1875 0.25 0.1875 0.25\n2 0.5 0.75 0.25 0.25\n"
BOXES = [(0, [24, 24, 48, 48]), (2, [96, 120, 64, 48])]
FRAME = toy_frame((1, 1, 0, 0.9), (4, 3, 2, 0.7), (2, 6, 0, 0.95), scale=4)[:192].copy()


def write(folder, *, yaml=f"val: images/val\n{NAMES}", rows=ROWS, picture="images/val/a.png", label=None):
    save_picture(folder / picture, FRAME)
    label = folder / (label or picture.replace("images", "labels").replace(".png", ".txt"))
    label.parent.mkdir(parents=True, exist_ok=True)
    label.write_bytes(rows.encode())
    (folder / "data.yaml").write_bytes(yaml.encode())
    return folder / "data.yaml"


def boxes(dataset):
    assert list(dataset.names.values()) == ["red", "green", "blue"]
    return [(each["category_id"], each["bbox"]) for each in dataset.truth.anns.values()]


@pytest.mark.parametrize("polygons", [False, True])
def test_it_scores_as_its_coco_form(toy_server, tmp_path, polygons):
    outlines = [[x, y, x + w, y, x + w, y + h, x, y + h] for _, (x, y, w, h) in BOXES]
    rows = "".join(
        f"{class_id} {' '.join(str(value / (256, 192)[n % 2]) for n, value in enumerate(outline))}\n"
        for (class_id, _), outline in zip(BOXES, outlines, strict=True)
    )
    data = write(tmp_path, rows=rows if polygons else ROWS)
    save_picture(tmp_path / "images/val/background.png", toy_frame((3, 3, 2, 0.7)))
    coco = {
        "images": [{"id": 1, "file_name": "background.png"}, {"id": 2, "file_name": "a.png"}],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(["red", "green", "blue"])],
        "annotations": [
            {"image_id": 2, "category_id": class_id + 1, "bbox": box, "segmentation": [outline] * polygons}
            for (class_id, box), outline in zip(BOXES, outlines, strict=True)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    with Client(toy_server.grpc_url) as client:
        accuracy = evaluate(client, Dataset(data))
        assert accuracy == evaluate(client, Dataset(tmp_path / "coco.json", tmp_path / "images/val"))
    assert 0.1 < accuracy.box_ap < 0.9 and (accuracy.mask_ap is not None) == polygons


def test_a_model_scores_one_on_its_own_labels(run_in, toy_server, tmp_path):
    save_picture(tmp_path / "images/test/a.png", FRAME)
    target = "--url", toy_server.grpc_url
    run_in(tmp_path, "detect", "images/test", "--yolo", "labels/test", *target)
    (tmp_path / "data.yaml").write_text(
        "test: images/test\n" + (tmp_path / "labels/test/names.yaml").read_text()
    )
    _, printed, _ = run_in(tmp_path, "eval", "--data", "data.yaml", "--split", "test", "--json", "-", *target)
    assert json.loads(printed)["mask_ap50"] == 1


@pytest.mark.parametrize(
    ("keys", "layout"),
    [
        ("path: ../datasets/pets\nval: images/val", {}),
        ("path: /content/pets # the root\nval: images\\val\ntest:", {}),
        ("path: pets\nval: [images/val]", {"picture": "pets/images/val/day 1/a.png"}),
        ("val: ../valid/images\nnc: '3'", {"picture": "valid/images/a.png"}),
        ("valid: C:\\pets\\valid\\images", {"picture": "valid/images/a.png"}),
        ("val: val", {"picture": "val/a.png", "label": "val/a.TXT"}),
        ("val: list.txt", {}),
    ],
)
def test_layouts(tmp_path, keys, layout):
    (tmp_path / "list.txt").write_text("./images/val/a.png \n\ndata/images/val/a.png")
    assert boxes(Dataset(write(tmp_path, yaml=f"{keys}\n{NAMES}", **layout))) == BOXES


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  \n   \n").rstrip(),
        lambda text: "# 猫\n" + text.replace("\n", " # a note\n"),
    ],
)
def test_files_as_editors_save_them(tmp_path, save):
    assert boxes(Dataset(write(tmp_path, yaml=save(f"val: images/val\n{NAMES}"), rows=save(ROWS)))) == BOXES


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (ROWS.replace(" ", "\t"), ""),
        (ROWS.replace(".", ","), ""),
        (ROWS.replace("2 0.5 ", "2.000e+00 5e-1 "), ""),
        (ROWS.replace("\n", " 0.93\n"), ""),
        (ROWS.replace("\n", " 0.2 0.2 0.3 0.3\n"), "kpt_shape: [2, 2]"),
    ],
)
def test_rows_as_tools_write_them(tmp_path, rows, keys):
    assert boxes(Dataset(write(tmp_path, rows=rows, yaml=f"val: images/val\n{NAMES}{keys}"))) == BOXES


def test_labels_are_fractions_of_the_upright_photo(tmp_path):
    data = write(tmp_path)
    (exif := Image.Exif())[274] = 6
    (tmp_path / "images/val/a.png").unlink()
    Image.new("RGB", (192, 256)).save(tmp_path / "images/val/a.jpg", exif=exif)
    assert boxes(Dataset(data)) == BOXES


def test_names_stay_text(tmp_path):
    data = write(tmp_path, yaml="val: images/val\nnames: [no, 007, 1.10]")
    assert list(Dataset(data).names.values()) == ["no", "007", "1.10"]


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        ({"rows": ROWS + "3 0.5 0.5 0.1 0.1"}, r"a\.txt, line 3: the class id must be from 0 to 2"),
        ({"rows": "0 120 80 40 40"}, "line 1: .*fractions"),
        ({"rows": "0 0.5 nan 0.1 0.1"}, "line 1: .*four numbers"),
        ({"rows": "0 .5 .5 .1 .1 .5 .5 2"}, "kpt_shape"),
        ({"rows": ""}, "labels no object"),
        ({"label": "elsewhere/a.txt"}, r"labels/val/a\.txt is missing"),
        ({"yaml": ""}, "is no YOLO data set"),
        ({"yaml": f"train: images/val\n{NAMES}"}, "choose --split train"),
        ({"yaml": f"val: valid/images\n{NAMES}"}, "there is no .*valid/images"),
        ({"yaml": f"val: images/val\nnc: 2\n{NAMES}"}, "line 2: `nc` is 2, but there are 3 names"),
        ({"yaml": "val: images/val\nnames: {1: a, 2: b}"}, "class 0 has no name"),
    ],
)
def test_a_bad_data_set_is_explained(tmp_path, spoiled, message):
    with pytest.raises(InvalidInputError, match=message):
        Dataset(write(tmp_path, **spoiled))


def test_a_link_back_up_the_tree_repeats_no_picture(tmp_path):
    data = write(tmp_path)
    (tmp_path / "images/val/again").symlink_to(tmp_path / "images")
    shutil.copy(tmp_path / "images/val/a.png", tmp_path / "images/val/._a.png")
    assert len(Dataset(data).paths) == 1
