"""Which layers stay in FP32, and that the answers are then the model's."""

import logging

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from boxcar_build import build
from boxcar_build.engines.builder import ParseError
from support.accuracy import expected_accuracy
from support.engines import box_ap

ONE_FRAME = {"max_batch": 1}


def behind(toy_model, path, *layers):
    """The toy model after layers that cancel out. Each is an operator and its constant operand."""
    model = onnx.load(toy_model)
    names = ["images", *(f"layer{place}" for place in range(len(layers)))]
    for node in model.graph.node:
        node.input[:] = [names[-1] if name == "images" else name for name in node.input]
    for place, (kind, operand) in enumerate(layers):
        model.graph.initializer.append(numpy_helper.from_array(np.float32(operand), f"operand{place}"))
        node = helper.make_node(kind, [names[place], f"operand{place}"], [names[place + 1]])
        model.graph.node.insert(place, node)
    onnx.save(model, path)
    return path


def test_layers_that_would_overflow_are_found_before_any_engine(simulator, toy_model, tmp_path, caplog):
    model = behind(toy_model, tmp_path / "large.onnx", ("Pow", 2), ("Mul", 1e6), ("Pow", 0.5), ("Div", 1e3))
    with caplog.at_level(logging.INFO):
        spec = build(model, tmp_path / "models", limits=ONE_FRAME)
    assert spec.precision == "fp16" and len(simulator.built) == 1
    assert simulator.verdict(tmp_path / "models", spec).widened.endswith("layers (Mul, Pow)")
    assert "in FP32, because their values could overflow FP16" in caplog.text


def test_layers_that_lose_too_much_are_widened_when_the_proof_fails(simulator, toy_model, tmp_path):
    model = behind(toy_model, tmp_path / "small.onnx", ("Pow", 2), ("Mul", 1e-8), ("Pow", 0.5), ("Mul", 1e4))
    spec = build(model, tmp_path / "models", limits=ONE_FRAME)
    verdict = simulator.verdict(tmp_path / "models", spec)
    assert spec.precision == "fp16" and len(verdict.rejected) == 1 and "Pow" in verdict.widened


def test_a_form_that_tensorrt_cannot_read_gives_way_to_the_next(simulator, toy_model, tmp_path):
    def parse(graph):
        if "Cast" not in {node.op_type for node in graph.graph.node}:
            raise ParseError("TensorRT cannot read the graph")

    simulator.parse = parse
    spec = build(toy_model, tmp_path / "models", limits=ONE_FRAME)
    assert spec.precision == "fp16"
    assert simulator.verdict(tmp_path / "models", spec).rejected == ("TensorRT cannot read the graph",)


@pytest.mark.accuracy
def test_deimv2_keeps_its_accuracy_with_one_normalisation_in_fp32(simulator, data, tmp_path):
    spec = build(data / "models" / "deimv2-atto.onnx", tmp_path / "models", limits=ONE_FRAME)
    widened = simulator.verdict(tmp_path / "models", spec).widened
    assert spec.precision == "fp16" and "Pow, ReduceMean" in widened and int(widened.split()[0]) < 20
    expected = expected_accuracy("deimv2-atto.onnx", data)["box_ap"]
    assert box_ap(spec, simulator.built[-1].run, data) == pytest.approx(expected, abs=0.005)
