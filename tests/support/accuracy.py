"""Scoring a served model against the figures that came with the test data."""

import json
import tempfile
from pathlib import Path

import pytest

from boxcar import Client
from boxcar_build import build, serve
from boxcar_cli.tools.evaluation.scoring import Dataset, evaluate


def expected_accuracy(model_file, data):
    return json.loads((data / "models" / "expected.json").read_text())[model_file]


def measure_accuracy(model_file, data, **spec_keys):
    """Serve `data/models/MODEL_FILE` on real Triton, and return its spec and its AP."""
    dataset = Dataset(data / "coco" / "instances.json", data / "coco" / "images")
    with tempfile.TemporaryDirectory() as folder:
        spec = build(data / "models" / model_file, Path(folder, "repository"), **spec_keys)
        with (
            serve(Path(folder, "repository")) as server,
            Client(server.grpc_url, name=spec.name, timeout_s=600) as client,
        ):
            accuracy = evaluate(client, dataset)
    print(model_file, spec.device, accuracy)
    return spec, accuracy


def assert_expected_accuracy(model_file, data, **spec_keys):
    expected = expected_accuracy(model_file, data)
    spec, accuracy = measure_accuracy(model_file, data, **spec_keys)
    # 8-bit layers magnify rounding. On plain onnxruntime the Q/DQ file scores from 0.389 to 0.411, depending
    # on the convolution kernels and on a slight change to 200 pixels of each photo.
    within = 0.02 if "qdq" in model_file else 0.003 if spec.device == "cpu" else 0.005
    assert spec.networks["backbone"].batches
    assert accuracy.box_ap == pytest.approx(expected["box_ap"], abs=within)
    assert accuracy.mask_ap == pytest.approx(expected.get("mask_ap"), abs=0.01)
    return spec
