"""Real weights behind the tails that exporters add. Each is read right, or refused with a step that works."""

import re
import shlex

import numpy as np
import pytest

from boxcar import InvalidInputError
from support.graphs import Draft, assert_same_detections, detect, imported

RECIPE = {"resize": "letterbox", "channels": "rgb", "mean": [0] * 3, "std": [255] * 3}
SMALL = {**RECIPE, "height": 256, "width": 320}
TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])


@pytest.fixture
def yolo(data):
    """YOLOv8n without its metadata, and its boxes and scores as rows."""
    draft = Draft.of(data / "models" / "yolov8n.onnx", metadata=False)
    rows = draft.Transpose("output0", perm=[0, 2, 1])
    return draft, draft.columns(rows, 0, 4), draft.columns(rows, 4, 84)


def refusal(path, **keys):
    with pytest.raises(InvalidInputError) as error:
        imported(path, **{"input": SMALL, **keys})
    return str(error.value)


def hints(message, flag):
    return [shlex.split(line)[1] for line in re.findall(rf"^  ({flag} \S+)", message, re.MULTILINE)]


@pytest.mark.parametrize("form", ["floats", "integers without a last axis", "one tensor"])
def test_an_output_of_classes_is_kept(form, yolo, photo, expected, tmp_path):
    draft, boxes, scores = yolo
    keep = int(form != "integers without a last axis")
    classes, best = (
        draft.ArgMax(scores, axis=2, keepdims=keep),
        draft.ReduceMax(scores, axes=[2], keepdims=keep),
    )
    outputs = {"c": draft.Cast(classes, to=1) if keep else classes, "b": boxes, "a": best}
    if form == "one tensor":
        outputs = {"a": draft.Concat(draft.MatMul(boxes, TO_CORNERS), best, outputs["c"], axis=2)}
    model = imported(draft.save(tmp_path / "classes.onnx", outputs), input=SMALL)
    assert model.spec.labels[62] == "tv"
    assert_same_detections(detect(model, [photo]), expected)


def test_classes_beside_all_the_scores_change_nothing(yolo, photo, expected, tmp_path):
    draft, boxes, scores = yolo
    outputs = {"boxes": boxes, "scores": scores, "classes": draft.ArgMax(scores, axis=2)}
    model = imported(draft.save(tmp_path / "both.onnx", outputs), input=SMALL)
    assert_same_detections(detect(model, [photo]), expected)


def test_a_top_k_with_classes_is_kept(yolo, photo, expected, tmp_path):
    draft, boxes, scores = yolo
    best, rows = draft.TopK(draft.ReduceMax(scores, axes=[2], keepdims=0), [200], outputs=2)
    rows = draft.Unsqueeze(rows, [2])
    boxes, classes = (
        draft.GatherND(each, rows, batch_dims=1)
        for each in (draft.MatMul(boxes, TO_CORNERS), draft.ArgMax(scores, axis=2, keepdims=0))
    )
    path = draft.save(tmp_path / "top.onnx", {"0": classes, "1": best, "2": boxes})
    assert_same_detections(detect(imported(path, input=SMALL), [photo]), expected)


def test_an_output_that_may_turn_the_boxes_is_not_dropped(yolo, tmp_path):
    draft, boxes, scores = yolo
    angles = draft.Sub(draft.Mul(draft.Sigmoid(draft.columns(scores, 79, 80)), 3.0), 2.0)
    outputs = {"boxes": boxes, "scores": draft.columns(scores, 0, 15), "angles": angles}
    message = refusal(draft.save(tmp_path / "angles.onnx", outputs))
    assert "cannot tell what angles [1,1680,1] means" in message
    assert not hints(message, "--head")


@pytest.mark.parametrize(
    ("step", "effect"), [(2.6, "every score rounds"), (0.8, "every score under 0.4 rounds")]
)
def test_scores_that_quantising_rounds_away_are_refused(step, effect, yolo, tmp_path):
    draft, scale = yolo[0], (step, np.uint8(0))
    rounded = draft.DequantizeLinear(draft.QuantizeLinear("output0", *scale), *scale)
    message = refusal(draft.save(tmp_path / "rounded.onnx", {"rows": rounded}))
    assert f"{effect} to zero. Export it again" in message


def test_scores_quantised_on_their_own_are_served(yolo, photo, expected, tmp_path):
    (draft, boxes, scores), scale = yolo, (1 / 255, np.uint8(0))
    rounded = draft.DequantizeLinear(draft.QuantizeLinear(scores, *scale), *scale)
    path = draft.save(tmp_path / "fine.onnx", {"boxes": boxes, "scores": rounded})
    (found,) = detect(imported(path, input=SMALL), [photo])
    np.testing.assert_allclose(found["scores"][:3], expected[0]["scores"][:3], atol=0.003)


def test_yolov5_with_its_columns_first(data, photo, tmp_path):
    draft = Draft.of(data / "models" / "yolov5n-fp16.onnx", metadata=False)
    path = draft.save(tmp_path / "turned.onnx", {"out": draft.Transpose("output0", perm=[0, 2, 1])})
    model = imported(path, input=RECIPE)
    (found,) = detect(model, [photo])
    best = {
        model.spec.labels[index]: score
        for index, score in zip(found["classes"][::-1], found["scores"][::-1], strict=True)
    }
    assert [best[label] for label in ("tv", "chair", "person")] == pytest.approx([0.88, 0.85, 0.68], abs=0.01)
    assert hints(refusal(path, input=RECIPE, family="yolov8"), "--family") == ["yolov5"]


def test_an_angle_in_0_to_1_is_not_a_class(yolo, tmp_path):
    draft, boxes, scores = yolo
    angles = draft.Sigmoid(draft.Sub(draft.Div(draft.columns(boxes, 2, 3), 100.0), 1.0))
    rows = draft.Concat(boxes, draft.columns(scores, 0, 15), angles, axis=2)
    path = draft.save(tmp_path / "angle.onnx", {"out": draft.Transpose(rows, perm=[0, 2, 1])})
    assert hints(refusal(path), "--family") == ["yolo-obb"]
    assert len(imported(path, input=SMALL, family="yolo-obb").spec.labels) == 15
    assert "not those of yolov8" in refusal(path, family="yolov8")


def test_landmarks_are_not_classes(data, photo, tmp_path):
    draft = Draft.of(data / "models" / "yolov5n-fp16.onnx", metadata=False)
    rows = draft.Cast("output0", to=1)
    centres = [draft.columns(rows, 0, 2)] * 5
    face = draft.Concat(draft.columns(rows, 0, 5), *centres, draft.columns(rows, 5, 6), axis=2)
    path = draft.save(tmp_path / "face.onnx", {"out": face})
    model = imported(path, input=RECIPE)
    (found,) = detect(model, [photo])
    assert (model.spec.family, len(model.spec.labels)) == ("yolov5-face", 1)
    assert found["scores"][0] == pytest.approx(0.68, abs=0.01)
    np.testing.assert_allclose(
        found["keypoints"][0], [[*found["boxes"][0].reshape(2, 2).mean(0), 1]] * 5, atol=0.1
    )
    assert "Leave that key out" in refusal(path, input=RECIPE, head={"activation": "sigmoid"})


def test_an_empty_tensor_in_a_tail(yolo, photo, expected, tmp_path):
    draft, boxes, scores = yolo
    kept = draft.NonMaxSuppression(
        boxes, draft.Transpose(scores, perm=[0, 2, 1]), [100], [0.45], [0.25], center_point_box=1
    )
    rows = draft.Gather(kept, [0, 2], axis=1)
    parts = [draft.GatherND(each, rows) for each in (boxes, scores, draft.columns(scores, 80, 80))]
    model = imported(draft.save(tmp_path / "empty.onnx", {"out": draft.Concat(*parts, axis=1)}), input=SMALL)
    assert_same_detections(detect(model, [photo], multi_label=False), expected)


def test_an_angle_that_passes_by_an_nms_is_not_dropped(yolo, tmp_path):
    draft, boxes, scores = yolo
    kept = draft.NonMaxSuppression(
        boxes, draft.Transpose(scores, perm=[0, 2, 1]), [100], [0.45], [0.25], center_point_box=1
    )
    rows, angles = draft.Gather(kept, [0, 2], axis=1), draft.Sin(draft.columns(boxes, 2, 3))
    parts = [draft.GatherND(each, rows) for each in (boxes, scores, angles)]
    assert "may be its angle" in refusal(
        draft.save(tmp_path / "nms.onnx", {"out": draft.Concat(*parts, axis=1)})
    )


def test_of_two_heads_the_user_chooses(yolo, photo, expected, tmp_path):
    draft = yolo[0]
    weaker = draft.Mul("output0", np.where(np.arange(84) < 4, 1, 0.5)[:, None])
    path = draft.save(tmp_path / "two.onnx", {"auxiliary": weaker, "main head": "output0"})
    assert "\n  --head auxiliary\n  --head 'main head'" in refusal(path)
    assert_same_detections(
        detect(imported(path, input=SMALL, head={"output": "main head"}), [photo]), expected
    )
    assert "one or more of these: auxiliary, main head" in refusal(path, head={"output": "main"})


def test_rows_that_fit_no_grid_are_not_taken_for_yolov8(yolo, tmp_path):
    draft = yolo[0]
    path = draft.save(tmp_path / "odd.onnx", {"out": draft.columns("output0", 0, 1500)})
    assert "do not settle its family" in refusal(path)
