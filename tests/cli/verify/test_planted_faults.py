"""Faults in a real Triton's steps, and the stage that verify blames for each."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from boxcar_build import build, serve
from boxcar_cli.tools.verify.running import verify
from support import faults
from support.toy import write_toy_model


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, spec_file):
    """`faulty(name)` switches a fault on, and gives the model and its server."""
    folder, model = tmp_path_factory.mktemp("faulty"), spec_file(defaults={"iou_threshold": 0.22})
    (switch := folder / "fault").touch()
    build(model, folder / "repository", device="cpu", topology="ensemble")
    for script in folder.glob("repository/*/1/model.py"):
        script.write_text(faults.MODEL_PY.format(script=faults.__file__, switch=str(switch)))
    with serve(folder / "repository") as server:

        def switch_to(fault):
            switch.write_text(fault)
            return model, server

        yield switch_to


def differing(report):
    return [stage.name for stage in report.stages if stage.status == "differs"]


def problems(report):
    return " ".join(text for _, text in report.first_difference.problems)


@pytest.mark.parametrize("protocol", ["grpc_url", "http_url"])
def test_without_a_fault_every_stage_agrees(faulty, patches, protocol, monkeypatch):
    model, server = faulty("")
    monkeypatch.setenv(
        "http_proxy", server.metrics_url.removesuffix("/metrics")
    )  # no proxy, so it must go unused
    monkeypatch.setenv("no_proxy", "")
    report = verify(model, [patches], url=getattr(server, protocol))
    names = ["pixels", "head", "candidates", "kept boxes", "masks", "end to end"]
    assert [(stage.name, stage.status) for stage in report.stages] == [(name, "agrees") for name in names]
    assert report.figures[0].counts == (4, 4)
    assert report.warnings == []


@pytest.mark.parametrize(
    ("fault", "stages", "said"),
    [
        ("swapped_channels", ["pixels"], "red and blue channels are swapped"),
        ("pad_off_by_one", ["pixels"], "shifted by 0 px in x and 1 px in y"),
        ("other_weights", ["head"], "the server scores it 0.808"),
        ("overflow", ["head"], "prototypes holds NaN or infinity"),
        ("candidate_cap", ["candidates", "kept boxes"], "cut by a cap: only 2 of 4 candidates"),
        ("raised_threshold", ["candidates", "kept boxes"], "missing green 0.498"),
        ("inverse_pad_off_by_one", ["candidates", "kept boxes"], "scores it 0.898, 1.0 px away"),
        ("edge_pixels_in_iou", ["kept boxes"], "by 0.200, and the reference suppresses above 0.22"),
        ("masks_upside_down", ["masks"], "the mask of red 0.898"),
    ],
)
def test_a_fault_is_named_where_it_starts_and_spares_the_stages_after(faulty, patches, fault, stages, said):
    model, server = faulty(fault)
    report = verify(model, [patches], url=server.grpc_url)
    assert [name for name in differing(report) if name != "end to end"] == stages
    assert said in problems(report)


def test_a_box_that_should_have_been_suppressed_is_really_wrong(faulty, spec_file, patches):
    _, server = faulty("")
    report = verify(spec_file(defaults={"iou_threshold": 0.1}), [patches], url=server.grpc_url)
    assert differing(report) == ["kept boxes", "end to end"]
    assert problems(report).startswith("extra red 0.800 at [14.0, 6.0, 26.0, 18.0] is really wrong")
    assert report.warnings == ["the server's iou_threshold is 0.22, and the reference's 0.1"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"mean": [10, 20, 30], "std": [300, 310, 320]}, "another mean or std"),
        ({"fill": [0, 0, 0]}, "the padding has another colour"),
        ({"resize": "corner"}, "64x48 at (0, 8) on the canvas, and not 64x48 at (0, 0)"),
    ],
)
def test_other_preprocessing_is_named(faulty, spec_file, patches, keys, said):
    report = verify(spec_file(input=keys), [patches], url=faulty("")[1].grpc_url)
    assert differing(report)[0] == "pixels"
    assert said in problems(report)


def test_another_model_stops_the_comparison_where_shapes_part(faulty, patches, tmp_path):
    report = verify(write_toy_model(tmp_path / "other.onnx", size=128), [patches], url=faulty("")[1].grpc_url)
    assert differing(report) == ["pixels", "end to end"]
    assert [each.status for each in report.stages[1:-1]] == ["not compared"] * 4


def test_a_cap_on_detections_is_blamed_on_the_kept_boxes(spec_file, patches):
    report = verify(spec_file(topology="fused", limits={"max_detections": 3}), [patches])
    assert differing(report) == ["kept boxes", "end to end"]
    assert problems(report).endswith("is cut by a cap: max_detections is 3")


def test_a_cap_past_the_candidates_that_a_server_shows_is_still_found(spec_file, tmp_path):
    frame = np.zeros((256, 256, 3), np.uint8)
    frame[:160, :160, 0], frame[200:208, 200:208, 1] = 230, 128  # 400 red candidates, then a green one
    Image.fromarray(frame).save(tmp_path / "crowd.png")
    keys = {"topology": "fused", "defaults": {"iou_threshold": 0.1}, "limits": {"max_candidates": 400}}
    model = spec_file(source=str(write_toy_model(tmp_path / "large.onnx", size=256)), **keys)
    report = verify(model, [str(tmp_path / "crowd.png")])
    assert differing(report)[0] == "candidates"
    assert "missing green" in problems(report) and "cut by a cap" in problems(report)


def test_a_fused_server_elsewhere_is_judged_by_its_answers_alone(served, toy_model, spec_file, patches):
    url = served(toy_model, topology="fused").grpc_url
    same, swapped = (
        verify(spec_file(input={"channels": order}), [patches], url=url) for order in ("rgb", "bgr")
    )
    assert [stage.status for stage in same.stages] == ["not compared"] * 5 + ["agrees"]
    assert "every stage" not in same.conclusion
    assert "does not show at which stage" in swapped.conclusion
    assert "red and blue swapped" in problems(swapped)


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("swapped_channels", 1)])
def test_the_command_writes_its_report_and_exits_by_the_result(faulty, patches, tmp_path, fault, status):
    model, server = faulty(fault)
    command = [sys.executable, "-m", "boxcar_cli", "verify", model, patches, "--url", server.grpc_url]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == status, run.stderr
    assert ("The first stage that differs is: pixels." in run.stdout) == bool(fault)
    assert (tmp_path / "boxcar-verify.html").read_text().count("<img ") == (4 if fault else 2)
