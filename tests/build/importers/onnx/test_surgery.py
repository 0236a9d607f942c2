"""Each tail is appended to a model. Cut off again, it must leave a detector that answers as before."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from boxcar import InvalidInputError
from boxcar.contract.images import decode_image
from support.graphs import Draft, assert_same_detections, detect, imported, said
from support.toy import toy_frame

SMALL = {"input": {"height": 192, "width": 256}}
RULES = {"score_threshold": 0.3, "iou_threshold": 0.6}
TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
EFFICIENT = {"domain": "TRT", "max_output_boxes": 50, "background_class": -1, **RULES}
# Neighbours of one class and of two, which overlap by an IoU of 0.2.
PATCHES = [
    toy_frame((2, 2, 0, 0.9), (2, 3, 0, 0.8), (5, 5, 1, 0.7), (5, 6, 2, 0.6)),
    toy_frame((1, 6, 2, 0.5)),
]
TOY_RULES = {"score_threshold": 0.3, "iou_threshold": 0.125}


@pytest.fixture(scope="module")
def photos(data):
    return [decode_image(path.read_bytes()) for path in sorted((data / "coco" / "images").iterdir())[:2]]


def yolo_parts(draft, classes):
    rows = draft.Transpose("output0", perm=[0, 2, 1])
    return (
        draft.columns(rows, 0, 4),
        draft.columns(rows, 4, 4 + classes),
        draft.columns(rows, 4 + classes, 999),
    )


def onnx_nms(draft, boxes, scores, rules=TOY_RULES, **attributes):
    thresholds = [rules["iou_threshold"]], [rules["score_threshold"]]
    return draft.NonMaxSuppression(
        boxes, draft.Transpose(scores, perm=[0, 2, 1]), [100], *thresholds, **attributes
    )


def selected(draft, values, kept):
    return draft.GatherND(values, draft.Gather(kept, [0, 2], axis=1))


def named(outputs):
    return {f"result{index}": name for index, name in enumerate(outputs)}


def without_masks(found):
    return [{name: values for name, values in frame.items() if name != "masks"} for frame in found]


@pytest.fixture(scope="module")
def found_by_yolov4(data, photos):
    return detect(imported(data / "models" / "yolov4-tiny.onnx"), photos, multi_label=True, **RULES)


@pytest.mark.parametrize("plugin", ["BatchedNMS_TRT", "BatchedNMSDynamic_TRT"])
def test_batched_nms(plugin, data, photos, found_by_yolov4, tmp_path):
    draft = Draft.of(data / "models" / "yolov4-tiny.onnx", batch=1 if plugin == "BatchedNMS_TRT" else None)
    settings = {
        "scoreThreshold": 0.3,
        "iouThreshold": 0.6,
        "keepTopK": 40,
        "topK": 2000,
        "backgroundLabelId": -1,
    }
    outputs = getattr(draft, plugin)(
        "boxes", "confs", outputs=4, plugin_version="1", isNormalized=1, **settings
    )
    model = imported(draft.save(tmp_path / "baked.onnx", named(outputs)))
    assert (model.spec.limits.max_detections, model.spec.normalized_outputs) == (40, True)
    assert_same_detections(detect(model, photos), found_by_yolov4)


def test_efficient_nms(data, photos, tmp_path):
    source = data / "models" / "yolov8n.onnx"
    draft = Draft.of(source)
    outputs = draft.EfficientNMS_TRT(*yolo_parts(draft, 80)[:2], outputs=4, box_coding=1, **EFFICIENT)
    model = imported(draft.save(tmp_path / "baked.onnx", named(outputs)), **SMALL)
    assert (model.spec.limits.max_detections, model.spec.normalized_outputs) == (50, False)
    assert [opset.domain for opset in model.graphs["backbone"].opset_import] == [""]
    expected = detect(imported(source, **SMALL), photos, multi_label=True, **RULES)
    assert_same_detections(detect(model, photos), expected)


def test_nms_roi_align_and_matmul(data, photos, tmp_path):
    source = data / "models" / "yolo26n-seg-raw.onnx"
    draft = Draft.of(source, batch=1)
    boxes, scores, coefficients = yolo_parts(draft, 80)
    boxes, classes = draft.MatMul(boxes, TO_CORNERS), draft.ArgMax(scores, axis=2)
    kept = onnx_nms(draft, boxes, draft.ReduceMax(scores, axes=[2]), RULES)
    regions, frames = selected(draft, boxes, kept), draft.Gather(kept, 0, axis=1)
    pooled = draft.RoiAlign("output1", regions, frames, output_height=8, output_width=8, spatial_scale=0.25)
    weights = draft.Unsqueeze(selected(draft, coefficients, kept), [1])
    masks = draft.Sigmoid(draft.MatMul(weights, draft.Reshape(pooled, [-1, 32, 64])))
    path = draft.save(tmp_path / "baked.onnx", named([regions, selected(draft, classes, kept), masks]))
    expected = detect(imported(source, **SMALL), photos, class_agnostic=True, **RULES)
    assert_same_detections(detect(imported(path, **SMALL), photos), expected)


def all_classes(draft, boxes, scores):
    return [onnx_nms(draft, boxes, scores, center_point_box=1)]


def y_first(draft, boxes, scores):
    return [onnx_nms(draft, draft.MatMul(boxes, TO_CORNERS[:, [1, 0, 3, 2]]), scores)]


def shifted_by_class(draft, boxes, scores):
    shift = draft.Mul(draft.Cast(draft.ArgMax(scores, axis=2), to=TensorProto.FLOAT), 4096.0)
    boxes = draft.Add(draft.MatMul(boxes, TO_CORNERS), shift)
    return [onnx_nms(draft, boxes, draft.ReduceMax(scores, axes=[2]))]


def best_times_objectness(draft, boxes, scores):
    objectness = draft.Add(draft.Mul(draft.columns(boxes, 0, 1), 0.0), 1.0)
    best = draft.Mul(draft.ReduceMax(scores, axes=[2]), objectness)
    return [onnx_nms(draft, draft.MatMul(boxes, TO_CORNERS), best), draft.ArgMax(scores, axis=2)]


def top_k_first(draft, boxes, scores):
    _, rows = draft.TopK(draft.ReduceMax(scores, axes=[2]), [10], axis=1, outputs=2)
    boxes = draft.GatherElements(boxes, draft.Expand(rows, [1, 1, 4]), axis=1)
    return all_classes(draft, boxes, draft.GatherElements(scores, draft.Expand(rows, [1, 1, 3]), axis=1))


def logits_for_the_plugin(draft, boxes, scores):
    logits = draft.Log(draft.Div(draft.Add(scores, 1e-9), draft.Sub(1.0, scores)))
    settings = {**EFFICIENT, **TOY_RULES, "score_activation": 1, "class_agnostic": 1}
    return draft.EfficientNMS_TRT(draft.MatMul(boxes, TO_CORNERS), logits, outputs=4, **settings)


def offsets_for_the_plugin(draft, boxes, scores):
    y, x = np.mgrid[:8, :8].reshape(2, -1) * 8 + 4.0
    anchors = np.stack([x - 3, y + 12, np.full(64, 6), np.full(64, 24)], axis=1)[None]
    offsets = draft.Add(draft.Mul(boxes, 0.0), [0.5, -0.5, np.log(2), np.log(0.5)])
    return draft.EfficientNMS_TRT(offsets, scores, anchors, outputs=4, box_coding=1, **EFFICIENT | TOY_RULES)


def a_background_class(draft, boxes, scores):
    settings = {**EFFICIENT, **TOY_RULES, "background_class": 0, "box_coding": 1}
    return draft.EfficientNMS_TRT(boxes, scores, outputs=4, **settings)


def toy_with(tail, toy_model, tmp_path):
    draft = Draft.of(toy_model)
    return draft.save(tmp_path / "baked.onnx", named(tail(draft, *yolo_parts(draft, 3)[:2])))


@pytest.mark.parametrize(
    ("tail", "rules", "count"),
    [
        (all_classes, {}, 3),
        (y_first, {}, 3),
        (shifted_by_class, {}, 3),
        (best_times_objectness, {"class_agnostic": True}, 2),
        (top_k_first, {}, 3),
        (logits_for_the_plugin, {"class_agnostic": True}, 2),
        (offsets_for_the_plugin, {}, 3),
        (a_background_class, {"classes": "1,2"}, 2),
    ],
)
def test_the_settings_of_a_tail_become_the_defaults(tail, rules, count, toy_model, tmp_path):
    found = detect(imported(toy_with(tail, toy_model, tmp_path)), PATCHES)
    assert len(found[0]["scores"]) == count
    assert_same_detections(found, without_masks(detect(imported(toy_model), PATCHES, **TOY_RULES, **rules)))


def test_masks_behind_a_plugin_that_gives_indices(toy_model, tmp_path):
    draft = Draft.of(toy_model)
    boxes, scores, coefficients = yolo_parts(draft, 3)
    *_, regions, _, _, rows = draft.EfficientNMSX_TRT(boxes, scores, outputs=5, box_coding=1, **EFFICIENT)
    pooled = draft.ROIAlignX_TRT("output1", regions, rows, domain="TRT")
    path = draft.save(
        tmp_path / "baked.onnx", {"out": draft.MatMul(draft.GatherND(coefficients, rows), pooled)}
    )
    assert_same_detections(detect(imported(path), PATCHES), detect(imported(toy_model), PATCHES, **RULES))


def test_the_top_k_and_second_input_of_rt_detr(toy_model, tmp_path):
    draft = Draft.of(toy_model)
    draft.model.graph.input.append(
        helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, ["N", 2])
    )
    boxes, scores, _ = yolo_parts(draft, 3)
    sizes = draft.Cast(draft.Unsqueeze(draft.Tile("orig_target_sizes", [1, 2]), [1]), to=TensorProto.FLOAT)
    boxes = draft.Mul(draft.MatMul(boxes, TO_CORNERS / 64), sizes)
    best, index = draft.TopK(draft.Flatten(scores), [20], outputs=2)
    rows = draft.Tile(draft.Unsqueeze(draft.Div(index, 3), [2]), [1, 1, 4])
    outputs = {
        "labels": draft.Mod(index, 3),
        "boxes": draft.GatherElements(boxes, rows, axis=1),
        "scores": best,
    }
    model = imported(draft.save(tmp_path / "baked.onnx", outputs))
    assert (model.spec.family, model.spec.networks["backbone"].batches) == ("rtdetr", True)
    expected = without_masks(detect(imported(toy_model), PATCHES, iou_threshold=1))
    assert_same_detections(detect(model, PATCHES), expected)


def test_given_keys_win_over_the_tail(toy_model, tmp_path):
    path = toy_with(all_classes, toy_model, tmp_path)
    model = imported(path, family="yolox", defaults={"score_threshold": 0.1})
    assert (model.spec.defaults.score_threshold, model.spec.defaults.iou_threshold) == (0.1, 0.125)
    assert (model.spec.family, model.spec.input.channels) == ("decoded", "bgr")
    assert "iou_threshold: 0.125" in said(model, "read")
    onnx.checker.check_model(model.graphs["backbone"], full_check=True)


def one_for_each_class(draft, boxes, scores):
    return [onnx_nms(draft, boxes, draft.columns(scores, column, column + 1)) for column in range(3)]


def best_score_changed(draft, boxes, scores):
    return [
        onnx_nms(draft, boxes, draft.Sqrt(draft.ReduceMax(scores, axes=[2]))),
        draft.ArgMax(scores, axis=2),
    ]


def a_threshold_alone(draft, boxes, scores):
    return [draft.NonZero(draft.Greater(scores, 0.5))]


def an_unknown_plugin(draft, boxes, scores):
    return [draft.YoloLayer_TRT(boxes, scores)]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (one_for_each_class, "3 NMS operators work on different scores"),
        (best_score_changed, "cannot follow"),
        (a_threshold_alone, "uses NonZero"),
        (an_unknown_plugin, "uses YoloLayer_TRT"),
    ],
)
def test_a_tail_that_cannot_be_cut_is_refused(tail, message, toy_model, tmp_path):
    with pytest.raises(InvalidInputError, match=message):
        imported(toy_with(tail, toy_model, tmp_path))
