"""Models that are served as they should be must pass, on whichever device is here."""

from pathlib import Path

import pytest
import yaml

from boxcar_build import build
from boxcar_cli.tools.verify.running import verify

SSD_SPEC = Path(__file__).parents[3] / "examples" / "ultraface.yaml"
MODELS = {
    "yolov8n.onnx": {"topology": "ensemble"},
    "yolov8n-qdq.onnx": {"device": "cpu"},
    "yolo26n-seg-raw.onnx": {"topology": "ensemble"},
    "yolo26n-end2end.onnx": {},
    "yolo26n-nms.onnx": {},
    "yolo11n-pose.onnx": {},
    "yolov5n-fp16.onnx": {},
    "yolov4-tiny.onnx": {},
    "yolox_nano.onnx": {},
    "deimv2-atto.onnx": {},
    "ultraface-rfb-320-raw.onnx": yaml.safe_load(SSD_SPEC.read_text()),
}


def assert_passes(report):
    for stage in report.stages:
        print(f"{stage.name:14}{stage.status:14}{stage.summary}", *stage.problems[:5], sep="\n    ")
    assert {stage.status for stage in report.stages} == {"agrees"}
    assert sum(figure.counts[0] for figure in report.figures) > 0


@pytest.mark.accuracy
@pytest.mark.parametrize("name", MODELS)
def test_a_shared_model_passes_as_it_is(data, spec_file, name):
    keys = {
        "topology": "fused",
        "limits": {"max_batch": 1},
        **MODELS[name],
        "source": str(data / "models" / name),
    }
    photos = sorted((data / "coco" / "images").iterdir())[:2]
    assert_passes(verify(spec_file(**keys), [*map(str, photos), str(data / "formats" / "gray.jpg")]))


@pytest.mark.oracle
def test_a_mask_rcnn_passes_at_each_of_its_stages(tmp_path):
    from support.rcnn import small_rcnn

    build(small_rcnn(masks=True), tmp_path / "repository")
    report = verify(tmp_path / "repository")
    assert_passes(report)
    assert {"proposals", "box features", "box head", "mask head"} < {stage.name for stage in report.stages}
