"""AP of quantised models through real Triton, beside that of the float model that they came from."""

import pytest

from boxcar import BoxcarError
from boxcar_server.tensorrt_api import installed_module
from support.accuracy import expected_accuracy, measure_accuracy

MOST_AP_LOST = 0.015
SMALL = {"topology": "fused", "limits": {"max_batch": 1}}


def ap_lost(model_file, data, precision, **keys):
    spec, accuracy = measure_accuracy(model_file, data, **SMALL, precision=precision, **keys)
    assert spec.precision == precision
    return expected_accuracy("yolov8n.onnx", data)["box_ap"] - accuracy.box_ap


REFUSED_BY_RTX = pytest.mark.xfail(
    installed_module() != "tensorrt", raises=BoxcarError, reason="TensorRT-RTX's FP8 fails on Hopper GPUs"
)


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("precision", "device"),
    [("int8", "cpu"), pytest.param("fp8", "gpu", marks=[pytest.mark.gpu, REFUSED_BY_RTX])],
)
def test_calibrating_on_videos_keeps_the_accuracy_on_photos(data, precision, device):
    lost = ap_lost("yolov8n.onnx", data, precision, device=device, calibrate=str(data / "video"))
    assert abs(lost) < MOST_AP_LOST
