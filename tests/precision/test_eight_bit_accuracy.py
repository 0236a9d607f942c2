"""AP of quantised models through real Triton, beside that of the float model that they came from."""

import json

import pytest

from boxcar import Client
from boxcar._evaluation import Dataset, evaluate

MOST_AP_LOST = 0.015
SMALL = {"topology": "fused", "limits": {"max_batch": 1}}


def ap_lost(server, data):
    dataset = Dataset(data / "coco" / "instances.json", data / "coco" / "images")
    with Client(server.grpc_url, timeout_s=600) as client:
        box_ap = evaluate(client, dataset).box_ap
    print(server.detectors[0].precision, server.detectors[0].device, f"box AP {box_ap:.4f}")
    return json.loads((data / "models" / "expected.json").read_text())["yolov8n.onnx"]["box_ap"] - box_ap


def test_a_quantised_file_keeps_its_accuracy(served, data):
    server = served(data / "models" / "yolov8n-qdq.onnx", device="cpu", **SMALL)
    assert server.detectors[0].precision == "int8"
    assert abs(ap_lost(server, data)) < MOST_AP_LOST


@pytest.mark.parametrize(
    ("precision", "device"), [("int8", "cpu"), pytest.param("fp8", "gpu", marks=pytest.mark.gpu)]
)
def test_calibrating_on_videos_keeps_the_accuracy_on_photos(served, data, precision, device):
    keys = {"precision": precision, "device": device, "calibrate": str(data / "video"), **SMALL}
    assert abs(ap_lost(served(data / "models" / "yolov8n.onnx", **keys), data)) < MOST_AP_LOST
