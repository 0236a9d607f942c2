import numpy as np
import pytest
import urllib3
from tritonclient.utils import InferenceServerException

from support.stock import frames, submit, tensor
from support.toy import toy_frame

# Neighbouring cells' boxes have an IoU of 0.2.
SCENE = toy_frame((1, 1, 0, 0.9), (1, 2, 0, 0.8), (2, 1, 1, 0.7), (5, 5, 2, 0.3))
TWO_LABELS = toy_frame((3, 3, 0, 1.0), (3, 3, 1, 0.9))
CASES = [
    (SCENE, {}, [0, 0, 1, 2]),
    (SCENE, {"score_threshold": 0.75}, [0, 0]),
    (SCENE, {"score_threshold": "0.75"}, [0, 0]),
    (SCENE, {"score_threshold": 1}, []),
    (SCENE, {"iou_threshold": 0.1}, [0, 1, 2]),
    (SCENE, {"iou_threshold": 0.1, "class_agnostic": True}, [0, 2]),
    (SCENE, {"max_detections": 1}, [0]),
    (SCENE, {"classes": "2, 1"}, [1, 2]),
    (SCENE, {"classes": "2", "max_detections": 1}, [2]),
    (SCENE, {"class_thresholds": "0=0.85"}, [0, 1, 2]),
    (SCENE, {"class_thresholds": " 2 = 0, 0=1,", "score_threshold": 0.75}, [2]),
    (SCENE, {"class_thresholds": "0=0.95", "max_detections": 1}, [1]),
    (SCENE, {"class_thresholds": "0=0.1", "classes": "1"}, [1]),
    (SCENE, {"roi": "32,32,64,64"}, [2] * 4),
    (SCENE, {"traceparent": "00-ab"}, [0, 0, 1, 2]),
    (TWO_LABELS, {}, [0]),
    (TWO_LABELS, {"class_thresholds": "0=0.9"}, []),
    (TWO_LABELS, {"class_thresholds": "0=0.9", "multi_label": True}, [1]),
    (TWO_LABELS, {"multi_label": True}, [0, 1]),
]


def classes_of(future):
    outputs = future.result()
    return outputs["detection_classes"][0, : outputs["num_detections"][0, 0]].tolist()


def test_parameters_hold_for_their_own_request_inside_a_shared_batch(stock):
    sent = [frames(stock, frame, **parameters) for frame, parameters, _ in CASES]
    assert [classes_of(future) for future in sent] == [expected for *_, expected in CASES]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("score_threshold", float("nan")),
        ("score_threshold", float("inf")),
        ("score_threshold", -0.1),
        ("score_threshold", "high"),
        ("iou_threshold", True),
        ("max_detections", 0),
        ("max_detections", 301),
        ("max_detections", 1.5),
        ("max_detections", float("nan")),
        ("class_agnostic", "maybe"),
        ("classes", "3"),
        ("classes", "red"),
        ("class_thresholds", "3=0.5"),
        ("class_thresholds", "0=nan"),
        ("class_thresholds", 0.5),
        ("class_threshold", "0=0.5"),
        ("roi", "8,8,4,4"),
        ("roi", "0,0,inf,8"),
        ("roi", "0.1,0.1,0.9,0.9"),
        ("roi", "64,0,128,64"),
        ("roi", 7),
        ("score_treshold", 0.5),
    ],
)
def test_a_bad_value_is_refused_and_spares_its_batch_mates(stock, name, value):
    before, bad, after = frames(stock, SCENE), frames(stock, SCENE, **{name: value}), frames(stock, SCENE)
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{name}"):
        bad.result()
    assert classes_of(before) == classes_of(after) == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (SCENE[None].astype(np.float32), "FP32"),
        (np.zeros((1, 8, 8, 4), np.uint8), "shape"),
        (np.zeros((1, 0, 8, 3), np.uint8), "8x0|must have|not found"),
        (np.zeros((9, 8, 8, 3), np.uint8), "batch"),
    ],
)
def test_a_bad_tensor_is_refused_and_spares_its_batch_mates(stock, pixels, cause):
    good, bad = frames(stock, SCENE), submit(stock, "detector", [tensor("images", pixels)])
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*({cause})"):
        bad.result()
    assert classes_of(good) == [0, 0, 1, 2]


@pytest.mark.parametrize("value", ["NaN", "1.5", "[1]"])
def test_http_answers_400(server, value):
    pixel = '{"name": "images", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [0, 0, 0]}'
    body = f'{{"inputs": [{pixel}], "parameters": {{"score_threshold": {value}}}}}'
    assert urllib3.request("POST", f"{server.http_url}/v2/models/detector/infer", body=body).status == 400


@pytest.mark.parametrize(
    ("name", "meant"), [("score", "score"), ("Conf", "score"), ("threshold", "score"), ("iou", "iou")]
)
def test_another_detectors_name_for_a_threshold_is_not_ignored(stock, name, meant):
    with pytest.raises(InferenceServerException, match=f"did you mean '{meant}_threshold'"):
        frames(stock, SCENE, **{name: 0.9}).result()
