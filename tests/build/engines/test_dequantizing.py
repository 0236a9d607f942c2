"""Quantised files on a GPU that cannot run them as they are."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_build.engines import proved
from boxcar_build.importers.onnx.dequantizing import in_float, is_quantised
from boxcar_server.runtime.networks import load_network
from boxcar_server.spec import Network, Spec
from support.engines import OLD_ONNXRUNTIME, quantised_elsewhere
from support.graphs import Draft

LIMITS = {"max_batch": 2}
PIXELS = np.random.default_rng(0).random((1, 3, 16, 16), np.float32)


def outputs_of(model, folder):
    """As the CPU serves it."""
    onnx.save(model, folder / "backbone.onnx")
    spec = Spec(networks={"backbone": Network(inputs={"x": (3, 16, 16)}, outputs={"y": (8, 14, 5)})})
    return load_network(spec, folder, "backbone")({"x": PIXELS})["y"]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("form", ["dynamic", QuantFormat.QDQ, QuantFormat.QOperator])
def test_the_float_graph_computes_what_the_quantised_one_does(tmp_path, form, weight_type, per_channel):
    if OLD_ONNXRUNTIME and (form, weight_type) == ("dynamic", QuantType.QInt8):
        pytest.skip("this onnxruntime cannot run the quantised graph")
    random, draft = np.random.default_rng(0), Draft.blank([1, 3, 16, 16])
    maps = draft.Relu(draft.Conv("x", random.normal(size=(8, 3, 3, 3)), random.normal(size=8)))
    shared = draft.tensor(random.normal(size=(8, 8, 1, 1)))
    maps = draft.Conv(draft.Relu(draft.Conv(maps, shared)), shared)
    path = draft.save(tmp_path / "model.onnx", {"y": draft.MatMul(maps, random.normal(size=(14, 5)))})
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)
    options = {"weight_type": weight_type, "per_channel": per_channel}
    options["reduce_range"] = form != QuantFormat.QDQ  # Without VNNI, integer kernels would saturate.
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, **options)
    else:
        frames = iter([{"x": PIXELS}])
        reader = type("Reader", (), {"get_next": lambda _: next(frames, None)})()
        options |= {"quant_format": form, "activation_type": QuantType.QUInt8}
        quantization.quantize_static(path, path, reader, **options)
    quantised = onnx.load(path)
    floats, expected = in_float(quantised), outputs_of(quantised, tmp_path)
    assert is_quantised(quantised) and not is_quantised(floats)
    np.testing.assert_allclose(outputs_of(floats, tmp_path), expected, atol=0.03 * np.abs(expected).max())


@pytest.fixture
def dynamic(deep_model, tmp_path):
    quantization.quantize_dynamic(deep_model, tmp_path / "dynamic.onnx", weight_type=QuantType.QUInt8)
    return tmp_path / "dynamic.onnx"


def test_a_dynamically_quantised_file_is_served_in_float_and_in_batches(simulator, dynamic, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        spec = build(dynamic, tmp_path / "models", limits=LIMITS)
    assert "turned back into float" in caplog.text
    verdict = simulator.verdict(tmp_path / "models", spec)
    assert spec.precision == "fp16" and verdict.margins.batches == (1, 2) and verdict.dequantized
    assert not is_quantised(simulator.built[-1].graph)


def test_the_proof_catches_a_float_graph_that_is_not_the_file(simulator, dynamic, tmp_path, monkeypatch):
    def without_activations(graph):
        floats = in_float(graph)
        next(node for node in floats.graph.node if node.op_type == "LeakyRelu").op_type = "Neg"
        return floats

    monkeypatch.setattr(proved, "in_float", without_activations)
    with pytest.raises(BoxcarError, match="it is not the quantised model"):
        build(dynamic, tmp_path / "models", limits=LIMITS)


def test_int8_that_tensorrt_cannot_run_gives_way_unless_it_was_named(simulator, deep_model, tmp_path, caplog):
    off_centre = quantised_elsewhere(deep_model, tmp_path / "qdq.onnx")
    with caplog.at_level(logging.INFO):
        assert build(off_centre, tmp_path / "models", limits=LIMITS).precision == "fp16"
    assert "fp16 in place of int8, because TensorRT takes only symmetric" in caplog.text
    with pytest.raises(BoxcarError, match=r"cannot be served in int8.*Give --precision fp16"):
        build(off_centre, tmp_path / "named", limits=LIMITS, precision="int8")
    assert build(off_centre, tmp_path / "named", limits=LIMITS, precision="fp32").precision == "fp32"
