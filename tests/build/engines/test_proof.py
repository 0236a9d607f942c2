"""Builds whose engines have planted faults, and what the proof makes of them."""

import json
import logging

import numpy as np
import onnx
import pytest
from PIL import Image

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_build.engines.proof.photos import proof_photos
from boxcar_build.engines.proof.proving import DisprovedError
from boxcar_build.engines.proved import proved_engines
from boxcar_build.engines.worker import on_tensorrt
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import detectors_in, network_folder
from support.graphs import Draft
from support.toy import toy_frame

LIMITS = {"max_batch": 2, "engine_batch": 3}


def lower_scores(outputs):
    outputs["rows"][:, 4:7] *= 0.8


def swapped_classes(outputs):
    outputs["rows"][:, 4:7] = outputs["rows"][:, [5, 4, 6]]


def moved_boxes(outputs):
    outputs["rows"][:, 0] += 3


def one_infinity(outputs):
    outputs["prototypes"][0, 0, 0, 0] = np.inf


def mirrored_masks(outputs):
    outputs["prototypes"][:] = outputs["prototypes"][..., ::-1]


def blind_last_slot(outputs):
    outputs["rows"][2:, 4:7] = 0


def first_answer_for_all(outputs):
    outputs["rows"][:] = outputs["rows"][0]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lower_scores, "rows gives other detections than onnxruntime's at batch 1"),
        (swapped_classes, "rows gives other detections"),
        (moved_boxes, "rows gives other detections"),
        (one_infinity, "prototypes holds NaN or infinity"),
        (mirrored_masks, "prototypes"),
        (blind_last_slot, "rows differs for identical frames at batch 3"),
        (first_answer_for_all, "rows .* at batch 3"),
    ],
)
def test_a_faulty_engine_is_refused_by_the_name_of_its_output(simulator, toy_model, tmp_path, fault, said):
    simulator.fault = lambda *arguments: fault(arguments[-1])
    with pytest.raises(BoxcarError, match=f"cannot be served in fp32.*its output {said}"):
        build(toy_model, tmp_path / "models", limits=LIMITS)
    assert not (tmp_path / "models" / "detector").exists()


def test_a_model_that_finds_nothing_in_the_photos_is_held_to_its_best_rows(simulator, toy_model, tmp_path):
    draft = Draft.of(toy_model)
    gains = np.ones((39, 1))
    gains[4:7] = 0.05
    rows = draft.Mul("output0", gains)
    model = draft.save(tmp_path / "shy.onnx", {"shy": rows, "masks": "output1"})
    build(model, tmp_path / "models", limits=LIMITS)
    simulator.fault = lambda *arguments: swapped_classes(arguments[-1])
    with pytest.raises(BoxcarError, match="other detections"):
        build(model, tmp_path / "models", precision="fp32")


def test_a_good_engine_is_built_once_and_its_verdict_is_cached(simulator, toy_model, tmp_path, caplog):
    for folder in ("first", "second"):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            spec = build(toy_model, tmp_path / folder, limits=LIMITS)
        assert "of the best rows agree on 6 photos, at batch 1 to 3" in caplog.text
    verdict = simulator.verdict(tmp_path / "second", spec)
    assert len(simulator.built) == 1
    assert (spec.precision, verdict.widened, verdict.margins.batches) == ("fp16", "", (1, 2, 3))


def test_the_users_sample_takes_part(simulator, toy_model, tmp_path):
    Image.fromarray(toy_frame((3, 3, 1, 1.0))).save(tmp_path / "own.png")
    simulator.fault = lambda *arguments: one_infinity(arguments[-1])
    with pytest.raises(BoxcarError, match=r"own\.png"):
        build(toy_model, tmp_path / "models", sample=tmp_path / "own.png")


def test_fp32_takes_the_place_of_fp16_unless_that_was_named(simulator, toy_model, tmp_path, caplog):
    simulator.fault = lambda spec, *rest: spec.precision == "fp16" and lower_scores(rest[-1])
    with caplog.at_level(logging.INFO):
        assert build(toy_model, tmp_path / "models", limits=LIMITS).precision == "fp32"
    assert "fp32 in place of fp16, because the engine for backbone fails its proof" in caplog.text
    with pytest.raises(BoxcarError, match=r"cannot be served in fp16.*Give --precision fp32"):
        build(toy_model, tmp_path / "named", limits=LIMITS, precision="fp16")


@pytest.mark.parametrize(("keys", "served_in"), [({}, "fp32"), ({"precision": "fp16"}, None)])
def test_serve_proves_a_plan_that_has_no_verdict(
    simulator, toy_model, tmp_path, monkeypatch, keys, served_in
):
    spec = build(toy_model, tmp_path / "models", limits=LIMITS, **keys)
    stamp = network_folder(tmp_path / "models", spec) / "backbone.plan.json"
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"verdict": None}))
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "empty"))
    simulator.fault = lambda spec, *rest: spec.precision == "fp16" and lower_scores(rest[-1])
    if served_in:
        (served,) = detectors_in(derive(tmp_path / "models", tmp_path / "scratch"))
        assert served.precision == served_in
    else:
        with pytest.raises(BoxcarError, match="cannot be served in fp16"):
            derive(tmp_path / "models", tmp_path / "scratch")


@pytest.mark.gpu
def test_a_real_engine_with_other_weights_is_refused(toy_model, tmp_path):
    def with_other_weights(spec, network, graph):
        tensor = next(each for each in graph.graph.initializer if each.name == "to_rows")
        weights = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array((weights * 0.8).astype(weights.dtype), tensor.name))
        return on_tensorrt(spec, network, graph)

    spec = build(toy_model, tmp_path, limits={"max_batch": 1})
    with pytest.raises(DisprovedError, match="its output rows gives other detections"):
        proved_engines(spec, network_folder(tmp_path, spec), proof_photos(spec), with_other_weights)


@pytest.mark.oracle
def test_each_of_an_rcnns_engines_is_proved(simulator, tmp_path):
    from support.rcnn import small_rcnn

    model, limits = small_rcnn(), {"max_batch": 2}
    spec = build(model, tmp_path / "models", limits=limits)
    assert spec.precision == "fp16" and len(spec.networks) == 3
    for network in spec.networks:
        verdict = simulator.verdict(tmp_path / "models", spec, network)
        print(network, verdict)
        assert not verdict.rejected

    def fault(spec, network, graph, outputs):
        for array in outputs.values() if network == "box_head" else ():
            array *= 0.85

    simulator.fault = fault
    with pytest.raises(BoxcarError, match="the engine for box_head fails its proof"):
        build(model, tmp_path / "models", limits=limits, precision="fp32")
