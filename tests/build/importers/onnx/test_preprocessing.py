"""Each source of evidence gives the right pixels, and with none the build asks."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from boxcar import InvalidInputError
from boxcar_build import build
from boxcar_build.importers.cached import import_graphs
from boxcar_server.spec.file import parse_spec
from support import rewrites
from support.graphs import Draft, assert_same_detections, detect, imported, said
from support.toy import toy_box, toy_frame

SMALL = {"height": 256, "width": 320}
IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
PATCHES = [toy_frame((1, 1, 0, 0.9), (5, 2, 2, 0.6))]


def recipe_of(spec):
    return spec.input.mean, spec.input.std, spec.input.channels, spec.input.resize


@pytest.fixture
def yolo(data):
    return rewrites.opened(data / "models" / "yolov8n.onnx")


def boxes_and_scores(model, path, scale_boxes=lambda draft, boxes: boxes):
    draft = Draft(model)
    rows = draft.Transpose("output0", perm=[0, 2, 1])
    boxes = scale_boxes(draft, draft.columns(rows, 0, 4))
    return draft.save(path, {"boxes": boxes, "scores": draft.columns(rows, 4, 84)})


def test_paddles_file_stretches_normalises_and_stops_at_its_own_cap(data, photo):
    model = imported(data / "models" / "picodet-xs-nms.onnx")
    assert recipe_of(model.spec) == (*IMAGENET, "rgb", "stretch")
    assert len(detect(model, [photo])[0]["scores"]) == model.spec.limits.max_detections == 100


def test_a_graph_that_divides_by_255_gets_whole_pixels(yolo, photo, expected, tmp_path):
    rewrites.normalise_in_graph(yolo, 0, 255)
    rewrites.strip(yolo)
    model = imported(boxes_and_scores(yolo, tmp_path / "divides.onnx"), input=SMALL)
    assert "the graph's own first steps" in said(model, "read")
    assert_same_detections(detect(model, [photo]), expected)


def test_paddles_other_inputs_are_fixed(yolo, photo, expected, tmp_path):
    for name in ("scale_factor", "im_shape"):
        yolo.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]))

    def to_source(draft, boxes):
        scale = draft.Mul("scale_factor", draft.Div("im_shape", [256.0, 320.0]))
        return draft.Div(boxes, draft.Unsqueeze(draft.Tile(scale, [1, 2]), [1]))

    model = imported(boxes_and_scores(yolo, tmp_path / "scaled.onnx", to_source), input=SMALL)
    assert model.spec.networks["backbone"].batches
    assert_same_detections(detect(model, [photo]), expected)


def resize_to(*size):
    return "Resize", [None, None, np.array([1, 3, *size])], {"mode": "linear"}


@pytest.mark.parametrize(
    ("outer", "steps", "resize"),
    [
        ((720, 1280), [resize_to(64, 64)], "stretch"),
        (("height", "width"), [resize_to(64, 64)], "stretch"),
        ((128, 128), [("Resize", [None, np.array([1, 1, 0.5, 0.5], np.float32)], {})], "letterbox"),
        ((96, 128), [resize_to(48, 64), ("Pad", [np.array([0, 0, 8, 0] * 2)], {})], "letterbox"),
    ],
)
def test_boxes_are_in_the_size_that_a_graph_resizes_to(outer, steps, resize, toy_model, tmp_path):
    toy = rewrites.opened(toy_model)
    rewrites.prepend(toy, *steps)
    rewrites.set_input_shape(toy, 1, 3, *outer)
    path = rewrites.saved(toy, tmp_path / "resizes.onnx")
    model = imported(path)
    (found,) = detect(model, [toy_frame((2, 5, 1, 0.8), scale=3)])
    assert model.spec.input.resize == resize
    np.testing.assert_allclose(found["boxes"], [toy_box(2, 5, scale=3)], atol=0.01)
    assert imported(path, **model.spec.model_dump(exclude={"source"})).spec == model.spec


def test_a_graph_that_scales_its_boxes_back_keeps_its_resize(toy_model, tmp_path):
    toy = rewrites.opened(toy_model)
    rewrites.prepend(toy, resize_to(64, 64))
    rewrites.set_input_shape(toy, 1, 3, 128, 128)
    draft = Draft(toy)
    rows = draft.Transpose("output0", perm=[0, 2, 1])
    outputs = {"boxes": draft.Mul(draft.columns(rows, 0, 4), 2.0), "scores": draft.columns(rows, 4, 7)}
    (found,) = detect(
        imported(draft.save(tmp_path / "back.onnx", outputs)), [toy_frame((2, 5, 1, 0.8), scale=2)]
    )
    np.testing.assert_allclose(found["boxes"], [toy_box(2, 5, scale=2)], atol=0.01)


@pytest.mark.parametrize("family", [None, "yolov8"])
@pytest.mark.parametrize("levels", [1, 255])
def test_a_graphs_own_mean_and_swap_are_applied_once(levels, family, toy_model, tmp_path):
    toy = rewrites.opened(toy_model)
    rewrites.normalise_in_graph(toy, 0, levels)
    rewrites.swap_in_graph(toy)
    model = imported(rewrites.saved(toy, tmp_path / "own.onnx"), family=family)
    assert recipe_of(model.spec)[:3] == ((0, 0, 0), (255 / levels,) * 3, "bgr")
    assert_same_detections(detect(model, PATCHES), detect(imported(toy_model), PATCHES))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_greyscale_network_gets_the_luma(channels_last, yolo, data, photo, tmp_path):
    rewrites.edit_first_weights(yolo, lambda weights: weights.sum(axis=2, keepdims=True))
    if channels_last:
        rewrites.prepend(yolo, ("Transpose", [], {"perm": [0, 3, 1, 2]}))
    rewrites.set_input_shape(yolo, *((1, 256, 320, 1) if channels_last else (1, 1, 256, 320)))
    model = imported(rewrites.saved(yolo, tmp_path / "grey.onnx"))
    small = Image.fromarray(photo).resize((320, 256))
    grey = np.array(small.convert("L").convert("RGB"))
    (wanted,) = detect(imported(data / "models" / "yolov8n.onnx", input=SMALL), [grey])
    assert_same_detections(detect(model, [grey]), [wanted])
    (in_colour,) = detect(model, [np.array(small)])
    np.testing.assert_allclose(in_colour["scores"][:3], wanted["scores"][:3], atol=0.02)
    assert model.spec.networks["backbone"].batches


@pytest.fixture
def nameless_toy(toy_model, tmp_path):
    toy = rewrites.opened(toy_model)
    rewrites.strip(toy)
    return rewrites.saved(toy, tmp_path / "nameless.onnx")


def test_with_no_evidence_the_build_asks_and_flags_answer(nameless_toy, toy_model):
    with pytest.raises(InvalidInputError, match=r"--sample DIR.*--mean, --std, --channels and --resize"):
        imported(nameless_toy)
    for keys in ({"family": "yolov8"}, {"input": {"mean": [0] * 3, "std": [255] * 3}}):
        assert_same_detections(
            detect(imported(nameless_toy, **keys), PATCHES), detect(imported(toy_model), PATCHES)
        )


def test_a_sample_with_nothing_in_it_settles_nothing(nameless_toy, tmp_path):
    Image.fromarray(toy_frame()).save(tmp_path / "black.png")
    with pytest.raises(InvalidInputError, match="finds nothing for certain in the sample"):
        imported(nameless_toy, sample=str(tmp_path / "black.png"))


def test_a_named_family_that_the_photos_contradict_is_not_served(yolo, tmp_path):
    rewrites.fold_scale(yolo, 1 / 255)
    with pytest.raises(InvalidInputError, match="--mean=0 --std=1 --channels=rgb --resize=letterbox"):
        imported(rewrites.saved(yolo, tmp_path / "folded.onnx"), family="yolov8", input=SMALL)


def photos_of_people(data):
    coco = json.loads((data / "coco" / "instances.json").read_text())
    ids = {each["image_id"] for each in coco["annotations"] if each["category_id"] == 1}
    return sorted(
        data / "coco" / "images" / each["file_name"] for each in coco["images"] if each["id"] in ids
    )


def test_a_sample_settles_it_and_a_rebuild_needs_none(data, tmp_path, monkeypatch):
    """A network for people alone is more than the built-in photos can judge."""
    deim = rewrites.opened(data / "models" / "deimv2-atto.onnx")
    onnx.save(deim, tmp_path / "deim.onnx")
    stored = imported(tmp_path / "deim.onnx", input={"mean": [0] * 3, "std": [255] * 3}).graphs["backbone"]
    rewrites.fold_swap(stored)
    rewrites.fold_scale(stored, 1 / 255)
    rewrites.strip(stored)
    draft = Draft(stored)
    path = draft.save(tmp_path / "people.onnx", {"where": "boxes", "what": draft.columns("scores", 0, 1)})
    with pytest.raises(InvalidInputError, match="--sample"):
        build(path, tmp_path / "out", device="cpu")
    (tmp_path / "photos").mkdir()
    for photo in photos_of_people(data)[:16]:
        shutil.copy(photo, tmp_path / "photos")
    first = build(path, tmp_path / "out", device="cpu", sample=tmp_path / "photos")
    assert recipe_of(first) == ((0, 0, 0), (1, 1, 1), "bgr", "stretch")
    shutil.rmtree(tmp_path / "photos")
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "empty"))
    assert build(tmp_path / "out" / "detector" / "boxcar.yaml", tmp_path / "out").input == first.input
    assert build(path, tmp_path / "out", device="cpu").input == first.input


def test_another_sample_does_not_import_a_known_file_again(toy_model, tmp_path, caplog):
    Image.fromarray(toy_frame()).save(tmp_path / "black.png")
    import_graphs(parse_spec({"source": str(toy_model)}))
    with caplog.at_level("INFO", "boxcar_build"):
        graphs = import_graphs(parse_spec({"source": str(toy_model), "sample": str(tmp_path / "black.png")}))
    assert (graphs.spec.sample, caplog.text) == ((str(tmp_path / "black.png"),), "")
