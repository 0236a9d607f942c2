"""Files from other people's exporters, through real Triton at batch 8, with no flags."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from boxcar import Client
from boxcar._evaluation import Dataset, evaluate
from boxcar_build import build, serve
from support.graphs import detect, imported

FILES = ["yolov5n-fp16", "yolov4-tiny", "yolox_nano", "yolo26n-end2end", "yolo11n-pose", "yolov8n-qdq"]


def gain_in_box_ap(file, data, repository, **spec_keys):
    """Over the figure that came with the file, and the device that it was measured on."""
    spec = build(data / "models" / file, repository, **spec_keys)
    assert spec.networks["backbone"].batches
    with serve(repository) as server, Client(server.grpc_url, timeout_s=600) as client:
        box_ap = evaluate(client, Dataset(data / "coco" / "instances.json", data / "coco" / "images")).box_ap
    print(f"{file} on {spec.device}: box AP {box_ap:.4f}")
    return box_ap - json.loads((data / "models" / "expected.json").read_text())[file]["box_ap"], spec.device


@pytest.mark.parametrize("name", FILES)
def test_accuracy_is_that_of_the_model(name, data, tmp_path):
    keys = {"device": "cpu"} if name.endswith("qdq") else {}  # not every TensorRT builds this file
    gain, device = gain_in_box_ap(f"{name}.onnx", data, tmp_path / "repository", **keys)
    assert abs(gain) <= (0.003 if device == "cpu" else 0.007)


def test_freed_of_its_baked_threshold_a_model_scores_higher(data, tmp_path):
    gain, _ = gain_in_box_ap("yolo26n-nms.onnx", data, tmp_path / "repository")
    assert gain > 0.03


def square_photo(data):
    path = sorted((data / "coco" / "images").iterdir())[0]
    return np.array(Image.open(path).convert("RGB").resize((640, 640)))


def run_file(path, photo):
    pixels = photo.transpose(2, 0, 1)[None].astype(np.float32) / 255
    return onnxruntime.InferenceSession(path).run(None, {"images": pixels})[0][0]


def test_with_the_carried_defaults_a_cut_model_answers_as_its_file_did(data):
    path, photo = data / "models" / "yolo26n-nms.onnx", square_photo(data)
    rows = run_file(path, photo)
    rows = rows[rows[:, 4] > 0]
    (found,) = detect(imported(path), [photo])
    assert len(rows) > 3
    np.testing.assert_allclose(found["boxes"], rows[:, :4].clip(0, 640), atol=0.05)
    np.testing.assert_allclose(found["scores"], rows[:, 4], atol=1e-4)
    np.testing.assert_array_equal(found["classes"], rows[:, 5])


def test_keypoints_are_those_of_the_kept_row(data):
    path, photo = data / "models" / "yolo11n-pose.onnx", square_photo(data)
    rows = run_file(path, photo).T
    (found,) = detect(imported(path), [photo], score_threshold=0.01)
    kept = np.abs(rows[:, 4] - found["scores"][:, None]).argmin(axis=1)
    assert len(kept) > 1
    np.testing.assert_allclose(found["keypoints"], rows[kept, 5:].reshape(-1, 17, 3).clip(0, 640), atol=0.05)


def test_quantised_weights_stay_behind_their_nodes(data):
    model = imported(data / "models" / "yolov8n-qdq.onnx", input={"height": 96, "width": 160})
    operators = [node.op_type for node in model.graphs["backbone"].graph.node]
    assert model.spec.precision == "int8"
    assert (operators.count("QuantizeLinear"), operators.count("DequantizeLinear")) == (58, 121)
    assert "Shape" not in operators
    assert model.spec.networks["backbone"].outputs == {"rows": (84, 12 * 20 + 6 * 10 + 3 * 5)}
