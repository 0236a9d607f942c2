"""Heads that end in maps for each level: real weights, cut and rearranged as their exporters do."""

import re

import numpy as np
import pytest

from boxcar import Client, InvalidInputError
from boxcar.contract.images import decode_image
from support.graphs import Draft, assert_same_detections, detect, imported

SMALL = {"height": 256, "width": 320}
"""At stride 32 there are then 80 cells, as many as there are classes."""
YOLO = {**SMALL, "resize": "letterbox", "channels": "rgb", "mean": [0] * 3, "std": [255] * 3}
STRIDES = (8, 16, 32)
FACES = {"scrfd-500m": ([470, 155, 562, 266], 0.80), "yunet-n-640": ([469, 160, 555, 263], 0.93)}


@pytest.fixture(scope="module")
def photo(data):
    return decode_image((data / "coco" / "images" / "000000025603.jpg").read_bytes())


@pytest.fixture(scope="module")
def uncut(data, photo):
    """`uncut(name, **input)` gives what the file as it is finds in the photo."""
    found = {}

    def detect_once(name, **canvas):
        if name not in found:
            found[name] = detect(imported(data / "models" / f"{name}.onnx", input=canvas), [photo])
        return found[name]

    return detect_once


def ultralytics_maps(data, name, layer, branches, **options):
    """A draft, and for each level the last convolutions of these branches of its head."""
    draft = Draft.of(data / "models" / f"{name}.onnx", **options)
    path = "/model.{0}/cv{1}.{2}/cv{1}.{2}.2/Conv_output_0"
    return draft, [[path.format(layer, branch, level) for branch in branches] for level in range(3)]


def shuffled(tensors):
    order = np.random.default_rng(0).permutation(len(tensors))
    return {f"map{place}": tensors[index] for place, index in enumerate(order)}


def as_rows(draft, maps, columns):
    return draft.Transpose(draft.Reshape(maps, [0, columns, -1]), perm=[0, 2, 1])


def channels_last(draft, maps):
    return draft.Transpose(maps, perm=[0, 2, 3, 1])


def summed(draft, scores):
    return [scores, draft.Clip(draft.ReduceSum(scores, [1]), 0.0, 1.0)]


def refusal(path, **keys):
    with pytest.raises(InvalidInputError) as error:
        imported(path, **keys)
    return str(error.value)


def families_in(message):
    return re.findall(r"^  --family (\S+)", message, re.MULTILINE)


@pytest.mark.parametrize("name", FACES)
def test_faces_come_with_their_landmarks(name, served, data, photo):
    with Client(served(data / "models" / f"{name}.onnx").grpc_url) as client:
        found = client.detect(photo, score=0.5)
    box, score = FACES[name]
    np.testing.assert_allclose(found.boxes_xyxy, [box], atol=1.5)
    np.testing.assert_allclose(found.scores, [score], atol=0.01)
    left_eye, right_eye, nose, *mouth = points = found.keypoints[0, :, :2]
    assert (points > box[:2]).all()
    assert (points < box[2:]).all()
    assert left_eye[0] < nose[0] < right_eye[0]
    assert left_eye[1] < nose[1] < mouth[0][1]


LAYOUTS = {
    "apart": lambda draft, sides, scores: [sides, scores],
    "side by side": lambda draft, sides, scores: [draft.Concat(sides, scores, axis=1)],
    "scores first, channels last": lambda draft, sides, scores: [
        channels_last(draft, draft.Concat(scores, sides, axis=1))
    ],
    "with a sum of scores": lambda draft, sides, scores: [sides, *summed(draft, draft.Sigmoid(scores))],
    "rows": lambda draft, sides, scores: [as_rows(draft, sides, 64), as_rows(draft, scores, 80)],
    "columns": lambda draft, sides, scores: [
        draft.Reshape(sides, [0, 64, -1]),
        draft.Reshape(scores, [0, 80, -1]),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_yolov8_cut_in_any_layout_and_order(layout, data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolov8n", 22, (2, 3), metadata=False)
    outputs = shuffled([each for level in levels for each in LAYOUTS[layout](draft, *level)])
    model = imported(draft.save(tmp_path / "cut.onnx", outputs), input=SMALL)
    assert model.spec.family == "yolov8-levels"
    assert model.spec.networks["backbone"].outputs == {"boxes": (1680, 64), "scores": (1680, 80)}
    assert_same_detections(detect(model, [photo]), uncut("yolov8n", **SMALL))


@pytest.mark.parametrize("classes", [1, 4, 64])
def test_scores_are_told_from_sides_at_any_width(classes, data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolov8n", 22, (2, 3), metadata=False)
    outputs = [each for sides, scores in levels for each in (sides, draft.Slice(scores, [0], [classes], [1]))]
    (found,) = detect(imported(draft.save(tmp_path / "few.onnx", shuffled(outputs)), input=SMALL), [photo])
    (expected,) = uncut("yolov8n", **SMALL)
    people = expected["boxes"][expected["classes"] == 0]
    assert len(people)
    np.testing.assert_allclose(found["boxes"][found["classes"] == 0], people, atol=0.01)


def test_yolo26_cut_keeps_its_masks(data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolo26n-seg-raw", 23, (2, 3, 4))
    outputs = [
        each for sides, scores, weights in levels for each in (draft.Concat(sides, scores, axis=1), weights)
    ]
    model = imported(draft.save(tmp_path / "seg.onnx", shuffled([*outputs, "output1"])), input=SMALL)
    assert_same_detections(detect(model, [photo]), uncut("yolo26n-seg-raw", **SMALL))


def test_yolo11_cut_keeps_its_keypoints(data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolo11n-pose", 23, (2, 3, 4))
    outputs = shuffled([draft.Concat(*level, axis=1) for level in levels])
    (found,) = detect(imported(draft.save(tmp_path / "pose.onnx", outputs)), [photo])
    (expected,) = uncut("yolo11n-pose")
    # The file's own decoding has constants that were once quantised. Half a cell would be 16 pixels.
    for name in ("boxes", "keypoints"):
        np.testing.assert_allclose(found[name], expected[name], atol=5)
    np.testing.assert_allclose(found["keypoints"][..., 2], expected["keypoints"][..., 2], atol=1e-4)


def test_rtmdet_measures_pixels_from_the_corner(data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolo26n-seg-raw", 23, (2, 3), metadata=False)
    to_corner, outputs = np.reshape([-0.5, -0.5, 0.5, 0.5], (4, 1, 1)), []
    for stride, (sides, scores) in zip(STRIDES, levels, strict=True):
        outputs += [draft.Mul(draft.Add(sides, to_corner), float(stride)), scores]
    model = imported(draft.save(tmp_path / "rtmdet.onnx", shuffled(outputs)), input=YOLO)
    (expected,) = uncut("yolo26n-seg-raw", **SMALL)
    assert model.spec.family == "rtmdet"
    assert_same_detections(detect(model, [photo]), [{k: v for k, v in expected.items() if k != "masks"}])


def test_plain_sides_in_strides_need_a_family(data, photo, uncut, tmp_path):
    draft, levels = ultralytics_maps(data, "yolo26n-seg-raw", 23, (2, 3), metadata=False)
    outputs = []
    for sides, logits in levels:  # as for Luxonis's cameras, with the best score as a column of its own
        scores = draft.Sigmoid(logits)
        outputs.append(draft.Concat(sides, draft.ReduceMax(scores, axes=[1]), scores, axis=1))
    path = draft.save(tmp_path / "plain.onnx", shuffled(outputs))
    assert families_in(refusal(path, input=SMALL)) == ["yolov8-levels", "rtmdet"]
    (found,) = detect(imported(path, input=SMALL, family="yolov8-levels"), [photo])
    (expected,) = uncut("yolo26n-seg-raw", **SMALL)
    assert_same_detections([found], [{k: v for k, v in expected.items() if k != "masks"}])


@pytest.mark.parametrize("apart", [False, True])
def test_yolox_cut_before_it_joins_its_levels(apart, data, photo, uncut, tmp_path):
    draft = Draft.of(data / "models" / "yolox_nano.onnx")
    joins = [node for node in draft.model.graph.node if node.op_type == "Concat"][-4:-1]
    outputs = [name for node in joins for name in (node.input if apart else node.output)]
    model = imported(draft.save(tmp_path / "yolox.onnx", shuffled(outputs)))
    assert model.spec.family == "yolox-levels"
    assert_same_detections(detect(model, [photo]), uncut("yolox_nano"))


def nanodet_in_one_tensor(data, *, fourth_level):
    draft = Draft.of(data / "models" / "nanodet-m-320.onnx")
    levels = [draft.Concat(f"cls_pred_stride_{each}", f"dis_pred_stride_{each}", axis=2) for each in STRIDES]
    if fourth_level:
        levels.append(draft.Mul(draft.Slice(levels[2], [0], [25], [1]), np.float32(np.arange(112) >= 80)))
    return draft, {"output": draft.Concat(*levels, axis=1)}


def test_nanodet_in_one_tensor(data, photo, uncut, tmp_path):
    draft, outputs = nanodet_in_one_tensor(data, fourth_level=False)
    model = imported(draft.save(tmp_path / "joined.onnx", outputs))
    assert_same_detections(detect(model, [photo]), uncut("nanodet-m-320"))


@pytest.mark.parametrize("classes", [1, 32])
def test_bins_that_training_left_as_low_as_logits(classes, data, photo, uncut, tmp_path):
    draft, outputs = Draft.of(data / "models" / "nanodet-m-320.onnx"), []
    for stride in STRIDES:
        level = [
            draft.columns(f"cls_pred_stride_{stride}", 0, classes),
            draft.Sub(f"dis_pred_stride_{stride}", 9.0),
        ]
        outputs += [draft.Concat(*level, axis=2)] if classes == 1 else level
    (found,) = detect(imported(draft.save(tmp_path / "low.onnx", shuffled(outputs))), [photo])
    np.testing.assert_allclose(found["boxes"][0], uncut("nanodet-m-320")[0]["boxes"][0], atol=0.01)


def test_nanodet_plus_measures_from_the_corner(data, photo, uncut, tmp_path):
    draft, outputs = nanodet_in_one_tensor(data, fourth_level=True)
    path = draft.save(tmp_path / "plus.onnx", outputs)
    spec = imported(path).spec
    assert (spec.family, spec.head.strides, spec.input.resize) == ("nanodet-plus", (8, 16, 32, 64), "stretch")
    (found,) = detect(imported(path, input={"resize": "letterbox"}), [photo])
    # The best box is of stride 32, and the photo is twice the canvas's size.
    np.testing.assert_allclose(found["boxes"][0], uncut("nanodet-m-320")[0]["boxes"][0] - 32, atol=0.01)


def test_scrfd_as_insightface_flattens_it(data, photo, uncut, tmp_path):
    draft = Draft.of(data / "models" / "scrfd-500m.onnx")
    outputs = [draft.Reshape(f"out{index}", [-1, (1, 4, 10)[index // 3]]) for index in range(9)]
    model = imported(draft.save(tmp_path / "flat.onnx", shuffled(outputs)))
    assert_same_detections(detect(model, [photo]), uncut("scrfd-500m"))


def test_offsets_from_priors_are_not_scrfds_sides(data, tmp_path):
    draft = Draft.of(data / "models" / "scrfd-500m.onnx")
    outputs = [draft.Sub(f"out{index}", 1.5 * (index // 3 == 1)) for index in range(9)]
    assert "Export it with its decoding" in refusal(draft.save(tmp_path / "retina.onnx", shuffled(outputs)))


def test_decoded_levels_are_not_sides(data, tmp_path):
    draft = Draft.of(data / "models" / "yolov8n.onnx", metadata=False)
    rows, bounds = draft.Transpose("output0", perm=[0, 2, 1]), [(0, 1280), (1280, 1600), (1600, 1680)]
    outputs = [draft.Slice(rows, [start], [stop], [1]) for start, stop in bounds]
    assert "rtmdet" not in refusal(draft.save(tmp_path / "decoded.onnx", shuffled(outputs)), input=SMALL)


@pytest.mark.parametrize("angle", ["in maps", "in rows", "beside the scores"])
def test_the_angle_of_a_cut_head_is_not_dropped(angle, data, tmp_path):
    draft, levels = ultralytics_maps(data, "yolov8n", 22, (2, 3), metadata=False)
    angles = [draft.Sigmoid(draft.Slice(sides, [3], [4], [1])) for sides, _ in levels]
    outputs = [draft.Concat(sides, draft.Sigmoid(scores), axis=1) for sides, scores in levels]
    if angle == "in maps":
        outputs += angles
    elif angle == "in rows":
        outputs.append(draft.Concat(*(draft.Reshape(each, [0, 1, -1]) for each in angles), axis=2))
    else:
        outputs = [draft.Concat(*pair, axis=1) for pair in zip(outputs, angles, strict=True)]
    message = refusal(draft.save(tmp_path / "rotated.onnx", shuffled(outputs)), input=SMALL)
    assert "Export it with its decoding" in message


def test_yolov5s_maps_are_no_other_familys(data, tmp_path):
    draft = Draft.of(data / "models" / "yolov5n-fp16.onnx")
    outputs = shuffled([f"/model.24/m.{level}/Conv_output_0" for level in range(3)])
    assert "Export it with its decoding" in refusal(draft.save(tmp_path / "maps.onnx", outputs))


def test_yolov5_face_without_its_decoding_asks_for_its_anchors(data, photo, uncut, tmp_path):
    draft, outputs = Draft.of(data / "models" / "yolov5n-fp16.onnx", metadata=False), []
    for level, stride in enumerate(STRIDES):
        maps = draft.Cast(f"/model.24/m.{level}/Conv_output_0", to=1)
        rows = draft.Transpose(draft.Reshape(maps, [0, 3, 85, *[640 // stride] * 2]), perm=[0, 1, 3, 4, 2])
        rest = draft.Add(draft.Mul(draft.columns(rows, 5, 16), 0.0), [0.25] * 10 + [20.0])
        outputs.append(draft.Concat(draft.columns(rows, 0, 5), rest, axis=4))
    path = draft.save(tmp_path / "face.onnx", shuffled(outputs))
    assert "head: {anchors: [4,5," in refusal(path)
    anchors = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]
    (found,) = detect(imported(path, head={"anchors": anchors}), [photo])
    best = uncut("yolov5n-fp16")[0]["boxes"][0]
    assert np.abs(found["boxes"] - best).max(axis=1).min() < 1
    assert found["keypoints"].shape[1:] == (5, 3)
