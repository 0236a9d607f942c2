"""What becomes of a graph in INT8 and FP8, on the toy model with four more layers before its own."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization
from PIL import Image

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_build.repository.folders import network_folder
from boxcar_build.repository.request import read_request
from boxcar_cli.tools.verify.original import original_of
from boxcar_server import tensorrt_api
from boxcar_server.detector import Detector
from support.engines import OLD_ONNXRUNTIME, quantised_elsewhere, with_precision
from support.toy import toy_frame

FRAME = toy_frame((1, 1, 0, 0.9), (4, 5, 2, 0.6))
PIXELS = (FRAME.transpose(2, 0, 1)[None] / 255).astype(np.float32)
STORED = {"int8": TensorProto.INT8, "fp8": TensorProto.FLOAT8E4M3FN}


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    Image.fromarray(toy_frame((3, 3, 1, 1.0))).save(folder / "one.PNG")
    return folder


def built(model, folder, **keys):
    spec = build(model, folder / "repository", device="cpu", **keys)
    files = network_folder(folder / "repository", spec)
    return spec, onnx.load(files / "backbone.onnx"), Detector(spec, files)


def scales(graph):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    return {
        node.input[0]: constants[node.input[1]]
        for node in graph.graph.node
        if node.op_type == "QuantizeLinear"
    }


def rows(graph, dtype):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(["rows"], {"pixels": PIXELS.astype(dtype)})[0]


@pytest.mark.parametrize(("precision", "steps"), [("int8", 127), ("fp8", 448)])
def test_the_stem_and_the_head_are_left_out(deep_model, pictures, tmp_path, precision, steps):
    spec, graph, detector = built(deep_model, tmp_path, precision=precision, calibrate=pictures)
    found = scales(graph)
    assert {name for name in found if not name.endswith("_w")} == {"wide", "deep"}
    assert found["wide"] == pytest.approx(1.001 / steps, rel=1e-3)  # pixels were divided by 255
    assert STORED[precision] in {tensor.data_type for tensor in graph.graph.initializer}
    assert spec.precision == precision
    assert detector.detect([FRAME])["detection_scores"][0] == pytest.approx([0.9, 0.6], abs=0.04)


def test_a_relu_before_an_fp8_layer_is_kept(deep_model, pictures, tmp_path):
    """Left to itself, onnxruntime drops it, as though FP8 had no negative numbers."""
    model = onnx.load(deep_model)
    model.graph.node[1].op_type = "Relu"
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "wide_b")
    bias.CopyFrom(numpy_helper.from_array(np.full(16, -0.4, np.float32), bias.name))
    model.graph.node[3].op_type = "Abs"
    onnx.save(model, tmp_path / "relu.onnx")
    _, _, detector = built(tmp_path / "relu.onnx", tmp_path, precision="fp8", calibrate=pictures)
    assert detector.detect([FRAME])["detection_scores"][0] == pytest.approx([0.5], abs=0.04)


@pytest.mark.parametrize("precision", STORED)
def test_an_engine_gets_the_same_scales_and_fp16_for_the_rest(deep_model, pictures, tmp_path, precision):
    _, graph, _ = built(deep_model, tmp_path, precision=precision, calibrate=pictures)
    half = with_precision(graph, precision)
    onnx.checker.check_model(half, full_check=True)
    assert TensorProto.FLOAT not in {tensor.data_type for tensor in half.graph.initializer}
    assert scales(half).keys() == scales(graph).keys()
    for name, scale in scales(graph).items():
        np.testing.assert_allclose(scales(half)[name], scale, rtol=1e-3)


@pytest.mark.skipif(OLD_ONNXRUNTIME, reason="its quantiser does not centre unsigned values on 128")
def test_unsigned_values_and_integer_biases_are_recast_for_tensorrt(deep_model, tmp_path):
    options = {
        "activation_type": quantization.QuantType.QUInt8,
        "extra_options": {"ActivationSymmetric": True},
    }
    _, graph, _ = built(quantised_elsewhere(deep_model, tmp_path / "qdq.onnx", **options), tmp_path)
    half, foreign = with_precision(graph, "int8"), {TensorProto.UINT8, TensorProto.INT32}
    assert foreign <= {tensor.data_type for tensor in graph.graph.initializer}
    assert not foreign & {tensor.data_type for tensor in half.graph.initializer}
    np.testing.assert_allclose(rows(half, "f2"), rows(graph, "f4"), atol=0.02)


def test_off_centre_zero_points_run_on_the_cpu_and_are_no_int8_for_tensorrt(deep_model, tmp_path):
    spec, graph, detector = built(quantised_elsewhere(deep_model, tmp_path / "qdq.onnx"), tmp_path)
    assert spec.precision == "int8" and detector.detect([FRAME])["num_detections"] == 2
    with pytest.raises(BoxcarError, match="only symmetric"):
        with_precision(graph, "int8")


def test_no_precision_is_served_in_place_of_another(deep_model, toy_model, pictures, tmp_path):
    qdq = quantised_elsewhere(deep_model, tmp_path / "qdq.onnx")
    for model, keys, said in [
        (deep_model, {"precision": "int8"}, "give --calibrate DIR"),
        (deep_model, {"precision": "fp8", "calibrate": tmp_path / "nowhere"}, "no such file or folder"),
        (toy_model, {"precision": "int8", "calibrate": pictures}, "no layer that int8"),
        (qdq, {"precision": "fp8", "calibrate": pictures}, "cannot be served in fp8"),
    ]:
        with pytest.raises(BoxcarError, match=said):
            build(model, tmp_path / "repository", **keys)
    with pytest.raises(BoxcarError, match="int8 Q/DQ nodes"):
        with_precision(onnx.load(deep_model), "int8")


def test_a_calibrated_graph_is_never_taken_for_the_original(deep_model, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: deep_model)
    built("hf://owner/repo/deep.onnx", tmp_path, precision="int8", calibrate=pictures)
    file = tmp_path / "repository" / "detector" / "boxcar.yaml"
    assert scales(built(file, tmp_path)[1])
    assert not scales(original_of(read_request(file, {})).graphs["backbone"])
    assert not scales(built(file, tmp_path, precision="fp16")[1])


def test_calibration_is_done_again_only_for_other_pictures(deep_model, pictures, tmp_path, caplog):
    (tmp_path / "boxcar.yaml").write_text(f"source: {deep_model}\nprecision: int8\ncalibrate: pictures\n")
    first = built(tmp_path / "boxcar.yaml", tmp_path)[1]
    with caplog.at_level(logging.INFO, "boxcar_build"):
        assert built(tmp_path / "boxcar.yaml", tmp_path)[1] == first
    assert "calibrated earlier" in caplog.text
    Image.fromarray(toy_frame((3, 3, 1, 0.5))).save(pictures / "one.PNG")
    dimmer = built(tmp_path / "boxcar.yaml", tmp_path)[1]
    assert scales(dimmer)["wide"] == pytest.approx(scales(first)["wide"] / 2, rel=0.01)


@pytest.mark.gpu
def test_int8_runs_in_int8_or_is_refused(deep_model, pictures, tmp_path):
    try:
        spec = build(
            deep_model, tmp_path / "repository", precision="int8", calibrate=pictures, topology="fused"
        )
    except BoxcarError as error:
        assert tensorrt_api.is_rtx() and "no INT8 convolution" in str(error)
        assert not (tmp_path / "repository" / "detector").exists()
    else:
        found = Detector(spec, network_folder(tmp_path / "repository", spec)).detect([FRAME])
        assert found["detection_scores"][0] == pytest.approx([0.9, 0.6], abs=0.04)
