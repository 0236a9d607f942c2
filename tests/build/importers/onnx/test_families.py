"""Heads with one known object in each, recognised and then read."""

import numpy as np
import pytest

from boxcar import Client, InvalidInputError
from boxcar_build.importers.onnx.labels import label_columns
from boxcar_server.families import FAMILIES, read_head
from support.graphs import detect, imported, said, write_fixed_head
from support.pages import blocks

FRAME = np.zeros((64, 64, 3), np.uint8)
BOX_XYXY, BOX_CXCYWH, ROW = [8, 16, 32, 48], [20, 32, 24, 32], 9
CELLS = np.array([(x, y, step) for step in (8, 16, 32) for y in range(64 // step) for x in range(64 // step)])
NAMES = "{0: 'a', 1: 'b', 2: 'c'}"
ONE_BOX = [0, 0.8, 0]


def rows_of(*columns, per_cell=1, box_format="cxcywh", scale=1):
    """A small box in each cell, with nothing in it, but for the object's row, which has these columns."""
    centres = np.repeat((CELLS[:, :2] + 0.5) * CELLS[:, 2:], per_cell, axis=0)
    corners = np.hstack([centres - 2, centres + 2])
    boxes = np.hstack([centres, np.full_like(centres, 4)]) if box_format == "cxcywh" else corners
    boxes[ROW] = BOX_CXCYWH if box_format == "cxcywh" else BOX_XYXY
    rest = np.zeros((len(boxes), len(columns)))
    rest[ROW] = columns
    return np.hstack([boxes[:, [1, 0, 3, 2] if box_format == "yxyx" else [0, 1, 2, 3]] / scale, rest])


def apart(rows, boxes="boxes", scores="scores"):
    return {boxes: rows[:, :4], scores: rows[:, 4:]}


def undecoded_grid():
    rows = rows_of(0.8, 0, 1, 0)
    rows[:, :2] = np.resize([-0.2, 0.4, 0.9], (len(rows), 1))
    rows[ROW, :4] = [20 / 8 - 1, 32 / 8 - 1, np.log(24 / 8), np.log(32 / 8)]
    return rows


def always_an_object(rows):
    rows[:, 4] = 1
    return rows


def large_boxes():
    """Each is wider than its centre is far from the left, as a right edge would be."""
    rows = rows_of(*ONE_BOX)
    rows[np.arange(len(rows)) != ROW, 2:4] = 62
    return rows


def softmax_scores():
    rows = rows_of(0, 0.8, 0, box_format="xyxy", scale=64)
    rows[:, 4] = 1 - rows[:, 5]
    return rows


def offsets():
    rows = np.tile([0, 0, -1, -1, 9.0, 0], (4, 1))
    rows[2] = [(20 - 16) / 12 / 0.1, (32 - 48) / 64 / 0.1, np.log(2) / 0.2, np.log(0.5) / 0.2, 0, np.log(4)]
    return rows


def queries(no_object=None):
    rows = rows_of(0, 0, 0, scale=64)[:12]
    rows[:, 4:] = -20
    rows[ROW, 5] = np.log(4)
    if no_object is not None:
        rows = np.hstack([rows, np.where(np.arange(12) == ROW, 0, no_object)[:, None]])
    return rows


PRIORS = {"head": {"priors": [{"rows": 2, "columns": 2, "sizes": [[12, 64]]}]}}
FINAL = rows_of(0.8, 1, box_format="xyxy")
V4 = rows_of(*ONE_BOX, box_format="xyxy", scale=64)
CASES = {
    "yolov8": ("yolov8", {"out": rows_of(*ONE_BOX).T}, {}, {}),
    "yolov8 with corners": ("yolov8", {"out": rows_of(*ONE_BOX, box_format="xyxy").T}, {}, {}),
    "yolov8 in 0..1": ("yolov8", {"out": rows_of(*ONE_BOX, scale=64).T}, {}, {}),
    "yolov8 transposed": ("yolov8", {"out": rows_of(*ONE_BOX)}, {"names": NAMES}, {}),
    "yolov8 transposed, in 0..1": (
        "yolov8",
        {"out": rows_of(*ONE_BOX, scale=64)},
        {},
        {"family": "yolov8"},
    ),
    "yolov8 with large boxes": ("yolov8", {"out": large_boxes().T}, {}, {}),
    "pose": ("yolo-pose", {"out": rows_of(*ONE_BOX, 10, 20, 0.5, 30, 40, 0.25).T}, {}, {}),
    "final rows": ("yolov10", {"out": FINAL[ROW:]}, {"names": NAMES}, {}),
    "a class for each cell": ("yolov10", {"out": FINAL}, {"names": NAMES}, {}),
    "rotated": ("yolo-obb", {"out": rows_of(*ONE_BOX, 0).T}, {"task": "obb"}, {}),
    "rotated final rows": (
        "yolo-obb-end2end",
        {"out": rows_of(0.8, 1, 0)[ROW:]},
        {"task": "obb", "names": NAMES},
        {},
    ),
    "yolov5": ("yolov5", {"out": rows_of(0.8, 0, 1, 0, per_cell=3)}, {}, {}),
    "yolov6": ("yolov6", {"out": always_an_object(rows_of(1, *ONE_BOX))}, {}, {}),
    "yolov6 1.0": ("yolov6", {"out": rows_of(1, *ONE_BOX)}, {}, {"family": "yolov6"}),
    "yolov4": ("yolov4", {"boxes": V4[:, None, :4], "confs": V4[:, 4:]}, {}, {}),
    "yolox": ("yolox", {"out": undecoded_grid()}, {}, {}),
    "yolox decoded": ("yolox", {"out": rows_of(0.8, 0, 1, 0)}, {}, {"family": "yolox"}),
    "ssd with logits": ("ssd", apart(offsets()), {}, PRIORS),
    "ssd decoded": ("ssd", apart(softmax_scores()), {}, {}),
    "detr": ("detr", apart(queries(5), "pred_boxes", "logits"), {}, {}),
    "rtdetr": ("rtdetr", apart(queries(), "pred_boxes", "logits"), {}, {"family": "rtdetr"}),
    "rtdetr in one tensor": (
        "rtdetr",
        {"out": rows_of(*ONE_BOX, scale=64)[:12]},
        {"author": "Ultralytics"},
        {},
    ),
    "rtdetr in a square tensor": (
        "rtdetr",
        {"out": rows_of(*ONE_BOX, *[0] * 5, scale=64)[:12]},
        {"author": "Ultralytics"},
        {"family": "rtdetr"},
    ),
    "rfdetr": ("rfdetr", apart(queries(), "dets", "labels"), {}, {}),
    "decoded": ("decoded", apart(rows_of(*ONE_BOX, box_format="xyxy")), {}, {}),
    "decoded, as yolov4 but in pixels": (
        "decoded",
        {"boxes": V4[:, None, :4] * 64, "confs": V4[:, 4:]},
        {},
        {},
    ),
    "decoded, y first": ("decoded", apart(rows_of(*ONE_BOX, box_format="yxyx")), {}, {}),
    "decoded, four classes": ("decoded", apart(rows_of(*ONE_BOX, 0), "z_boxes", "a"), {}, {}),
    "decoded, four classes and no names": ("decoded", apart(rows_of(*ONE_BOX, 0), "1", "0"), {}, {}),
}


def import_case(case, tmp_path, **more_keys):
    _, outputs, metadata, keys = CASES[case]
    return imported(write_fixed_head(tmp_path / "head.onnx", outputs, **metadata), **{**keys, **more_keys})


def test_every_family_has_a_case():
    """Those that are measured from cells have theirs in test_levels.py, on real weights."""
    elsewhere = {name for name, family in FAMILIES.items() if {"strides", "anchors"} & set(family.own_keys)}
    assert {family for family, *_ in CASES.values()} == set(FAMILIES) - elsewhere | {"yolox"}


@pytest.mark.parametrize("case", CASES)
def test_the_object_is_found(case, tmp_path):
    model = import_case(case, tmp_path)
    (found,) = detect(model, [FRAME])
    assert model.spec.family == CASES[case][0]
    np.testing.assert_allclose(found["boxes"], [BOX_XYXY], atol=1e-3)
    np.testing.assert_allclose(found["scores"], [0.8], atol=1e-5)
    assert found["classes"].tolist() == [1]


@pytest.mark.parametrize("case", CASES)
def test_a_head_is_read_without_copies(case, tmp_path):
    spec = import_case(case, tmp_path).spec
    outputs = {name: np.zeros((2, *shape)) for name, shape in spec.networks["backbone"].outputs.items()}
    for field, view in vars(read_head(outputs, spec)).items():
        if isinstance(view, np.ndarray) and field != "anchors_cxcywh":
            assert any(np.shares_memory(view, output) for output in outputs.values()), field


@pytest.mark.parametrize("case", CASES)
def test_the_spec_that_a_build_writes_builds_the_same(case, tmp_path):
    spec = import_case(case, tmp_path).spec
    assert imported(spec.source, **spec.model_dump()).spec == spec


@pytest.mark.parametrize("case", CASES)
def test_only_another_familys_head_key_is_warned_of(case, tmp_path):
    spec = import_case(case, tmp_path).spec
    keys = spec.model_dump()
    keys["head"] |= {"strides": spec.head.strides or (), "clip_priors": bool(spec.head.clip_priors)}
    warnings = said(imported(spec.source, **keys), "warning")
    assert ("`head.strides` is ignored" in warnings) == (spec.family != "yolox")
    assert ("`head.clip_priors` is ignored" in warnings) == (spec.family != "ssd")


def test_the_family_in_the_guide_works(tmp_path, monkeypatch):
    exec(dict(blocks("docs/adding-a-family.md"))["python"], module := {})
    monkeypatch.setitem(FAMILIES, "scores-first", module["FAMILY"])
    rows = np.roll(rows_of(*ONE_BOX, box_format="xyxy"), 3, axis=1)
    (found,) = detect(imported(write_fixed_head(tmp_path / "new.onnx", {"out": rows})), [FRAME])
    assert (found["boxes"].tolist(), found["classes"].tolist()) == ([BOX_XYXY], [1])


def test_one_class_scores_by_objectness_alone(served, tmp_path):
    path = write_fixed_head(tmp_path / "one.onnx", {"out": [[320, 320, 100, 100, 0.9, 0.5]]}, size=640)
    with Client(served(path, family="yolov5", topology="fused").grpc_url) as client:
        found = client.detect(np.zeros((640, 640, 3), np.uint8), score=0.5)
    assert found.boxes_xyxy.tolist() == [[270, 270, 370, 370]]
    assert found.scores.tolist() == pytest.approx([0.9], abs=1e-3)


def test_one_class_of_yolov5_is_not_taken_for_final_rows(tmp_path):
    path = write_fixed_head(tmp_path / "one.onnx", {"out": rows_of(0.9, 1, per_cell=3)})
    assert imported(path).spec.family == "yolov5"


def test_one_class_of_yolov6_is_not_scored_by_its_constant_objectness(tmp_path):
    path = write_fixed_head(tmp_path / "one.onnx", {"out": always_an_object(rows_of(1, 0.8))})
    (found,) = detect(imported(path), [FRAME])
    assert found["scores"].tolist() == pytest.approx([0.8])
    with pytest.raises(InvalidInputError, match="--family yolov6"):
        imported(path, family="yolov5")


def test_the_only_score_of_an_ssd_is_no_background(tmp_path):
    rows = np.delete(offsets(), 4, axis=1)
    rows[[0, 1, 3], 4] = -9
    path = write_fixed_head(tmp_path / "one.onnx", apart(rows))
    (found,) = detect(imported(path, **PRIORS), [FRAME])
    assert found["scores"].tolist() == pytest.approx([0.8])
    with pytest.raises(InvalidInputError, match="only score would be the background"):
        imported(path, head={**PRIORS["head"], "background": 0})


def test_yolov5_seg_has_masks(tmp_path):
    prototypes = np.stack([np.full((16, 16), 9), np.full((16, 16), -9)])
    outputs = {"out": rows_of(0.8, 0, 1, 0, 2, -1, per_cell=3), "protos": prototypes}
    (found,) = detect(imported(write_fixed_head(tmp_path / "seg.onnx", outputs)), [FRAME])
    assert found["classes"].tolist() == [1]
    assert found["masks"].min() == 255


def test_keypoints_follow_their_box(tmp_path):
    (found,) = detect(import_case("pose", tmp_path), [FRAME])
    assert found["keypoints"].tolist() == [[[10, 20, 0.5], [30, 40, 0.25]]]


def test_only_rows_for_every_cell_are_suppressed(tmp_path):
    assert import_case("final rows", tmp_path).spec.head.suppress is False
    assert import_case("a class for each cell", tmp_path).spec.head.suppress is True


@pytest.mark.parametrize(
    ("case", "candidates"),
    [("yolov6 1.0", ["yolov8", "yolov5", "yolov6", "yolox"]), ("rtdetr", ["detr", "rtdetr", "rfdetr"])],
)
def test_an_ambiguous_head_lists_the_flags_that_settle_it(case, candidates, tmp_path):
    with pytest.raises(InvalidInputError) as error:
        import_case(case, tmp_path, family=None)
    assert all(f"--family {name} " in str(error.value) for name in candidates)


def test_an_unknown_head_lists_its_shapes(tmp_path):
    path = write_fixed_head(tmp_path / "odd.onnx", {"heat": np.zeros((3, 16, 16)), "logits": np.zeros(10)})
    with pytest.raises(InvalidInputError, match=r"No family.*heat \[1,3,16,16\], logits \[1,10\]"):
        imported(path)


@pytest.mark.parametrize(
    ("family", "message"), [("ssd", r"(?s)not those of ssd.*--family yolov8"), ("yolo8", "no family 'yolo8'")]
)
def test_a_wrong_family_is_refused(toy_model, family, message):
    with pytest.raises(InvalidInputError, match=message):
        imported(toy_model, family=family)


@pytest.mark.parametrize(
    ("case", "keys", "message"),
    [
        ("ssd decoded", PRIORS, "decodes its own boxes"),
        ("pose", {"head": {"keypoints": 17}}, "is 17, but it has 2"),
        ("yolox", {"head": {"strides": [8, 16]}}, "gives 80 cells, and the model has 84"),
        ("final rows", {"labels": ["a"]}, "finds class 1, but has only 1 labels"),
        ("yolov8", {"head": {"background": 3}}, "its scores are 0 to 2"),
    ],
)
def test_keys_that_contradict_the_file_are_refused(case, keys, message, tmp_path):
    with pytest.raises(InvalidInputError, match=message):
        import_case(case, tmp_path, **keys)


def test_given_keys_win_over_the_familys(tmp_path):
    model = import_case("yolox", tmp_path, input={"channels": "rgb"}, defaults={"iou_threshold": 0.6})
    assert (model.spec.input.channels, model.spec.input.resize) == ("rgb", "corner")
    assert model.spec.defaults.iou_threshold == 0.6


@pytest.mark.parametrize(
    ("case", "given", "labels"),
    [
        ("ssd decoded", "ab", ("background", "a", "b")),
        ("ssd decoded", "xab", ("x", "a", "b")),
        ("detr", "abc", ("a", "b", "c", "background")),
        ("rfdetr", "ab", ("a", "b", "background")),
        ("yolov8", "", ("class 0", "class 1", "class 2")),
        ("final rows", "uvwx", ("u", "v", "w", "x")),
    ],
)
def test_each_score_column_gets_a_label(case, given, labels, tmp_path):
    assert import_case(case, tmp_path, labels=list(given)).spec.labels == labels


@pytest.mark.parametrize(
    ("columns", "background", "second"),
    [(80, -1, "bicycle"), (81, 0, "person"), (91, 0, "person"), (92, 91, "person"), (80, 0, "class 1")],
)
def test_cocos_labels_are_assumed_only_for_its_number_of_classes(columns, background, second):
    assert label_columns((), columns, background, [])[1] == second


def test_too_few_labels_are_refused(toy_model):
    with pytest.raises(InvalidInputError, match="scores 3 classes, but there are 2 labels"):
        imported(toy_model, labels=["a", "b"])


def test_final_rows_need_labels(tmp_path):
    with pytest.raises(InvalidInputError, match="--labels"):
        imported(write_fixed_head(tmp_path / "final.onnx", {"out": FINAL[ROW:]}))


def test_code_in_metadata_is_not_run(tmp_path):
    code = f"[open({str(tmp_path / 'ran')!r}, 'w').name] * 3"
    model = imported(write_fixed_head(tmp_path / "head.onnx", CASES["yolov8"][1], names=code))
    assert not (tmp_path / "ran").exists()
    assert "`names`" in said(model, "warning")


def test_a_model_that_diverged_is_called_that(tmp_path):
    with pytest.raises(InvalidInputError, match="output out holds NaN"):
        imported(write_fixed_head(tmp_path / "nan.onnx", {"out": rows_of(0, np.nan).T}))
