"""Files from other people's exporters, through real Triton at batch 8, with no flags."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image

from support.accuracy import assert_expected_accuracy, expected_accuracy, measure_accuracy
from support.graphs import detect, imported

FILES = ["yolov5n-fp16", "yolov4-tiny", "yolox_nano", "yolo26n-end2end", "yolo11n-pose", "yolov8n-qdq"]
FILES += ["picodet-s-raw", "nanodet-m-320", "deimv2-atto", "picodet-xs-nms"]
SCORED_ELSEWHERE = ["yolov8n", "yolo26n-seg-raw"]


@pytest.mark.accuracy
@pytest.mark.parametrize("name", FILES)
def test_accuracy_is_that_of_the_model(name, data):
    assert_expected_accuracy(f"{name}.onnx", data, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", FILES + SCORED_ELSEWHERE)
def test_on_a_gpu_with_no_flags(name, data):
    assert assert_expected_accuracy(f"{name}.onnx", data).device == "gpu"


@pytest.mark.gpu
def test_a_dynamically_quantised_file_scores_on_a_gpu_as_on_the_cpu(data, tmp_path):
    path = tmp_path / "dynamic.onnx"
    quantize_dynamic(data / "models" / "yolov8n.onnx", path, weight_type=QuantType.QUInt8)
    on_gpu, on_cpu = (measure_accuracy(path, data, device=device)[1] for device in ("gpu", "cpu"))
    assert on_gpu.box_ap == pytest.approx(on_cpu.box_ap, abs=0.01)


@pytest.mark.accuracy
def test_freed_of_its_baked_threshold_a_model_scores_higher(data):
    spec, accuracy = measure_accuracy("yolo26n-nms.onnx", data)
    assert spec.networks["backbone"].batches
    assert accuracy.box_ap > expected_accuracy("yolo26n-nms.onnx", data)["box_ap"] + 0.03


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


def test_a_tiny_input_does_not_turn_sizes_into_corners(data):
    model = imported(data / "models" / "yolov8n.onnx", input={"height": 32, "width": 32})
    assert model.spec.head.box_format == "cxcywh"


def test_quantised_weights_stay_behind_their_nodes(data):
    model = imported(data / "models" / "yolov8n-qdq.onnx", input={"height": 96, "width": 160})
    operators = [node.op_type for node in model.graphs["backbone"].graph.node]
    assert model.spec.precision == "int8"
    assert (operators.count("QuantizeLinear"), operators.count("DequantizeLinear")) == (58, 121)
    assert "Shape" not in operators
    assert model.spec.networks["backbone"].outputs == {"rows": (84, 12 * 20 + 6 * 10 + 3 * 5)}


def test_a_quantised_file_batches_however_many_threads_round_its_sums(data, monkeypatch):
    def with_many_threads(options=onnxruntime.SessionOptions):
        (made := options()).intra_op_num_threads = 16
        return made

    monkeypatch.setattr(onnxruntime, "SessionOptions", with_many_threads)
    model = imported(data / "models" / "yolov8n-qdq.onnx", input={"height": 320, "width": 320})
    assert model.spec.networks["backbone"].batches
