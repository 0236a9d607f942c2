import json
import logging
from types import SimpleNamespace

import onnx
import pytest

from boxcar import BoxcarError, Client
from boxcar_build import build, cache, serve
from boxcar_build.engines import backends, hardware, plans, stamps
from boxcar_build.engines.proof.verdict import Margins, Verdict
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import network_folder
from boxcar_cli.tools.doctor import check_repository
from boxcar_server import tensorrt_api
from boxcar_server.spec import Spec
from support.answers import assert_is_answer_to, numbered_frame
from support.engines import with_precision
from support.repositories import contents

H100, L4 = hardware.Gpu("H100", "9.0", 80), hardware.Gpu("L4", "8.9", 24)


@pytest.fixture
def machine(monkeypatch):
    """Says which GPUs and TensorRT the machine has. It has no driver to build with."""

    def describe(version, *gpus):
        monkeypatch.setattr(hardware, "gpus", lambda: gpus)
        monkeypatch.setattr(tensorrt_api, "tensorrt", lambda: SimpleNamespace(__version__=version))

    monkeypatch.setattr(hardware, "find_driver", lambda: None)
    monkeypatch.setattr(tensorrt_api, "installed_module", lambda: "tensorrt")
    return describe


@pytest.fixture
def stamped(toy_model, tmp_path, machine):
    """A repository whose plan was built with TensorRT 8.6.1.6 on an H100."""
    spec = build(toy_model, tmp_path / "models", backend="tensorrt_plan")
    machine("8.6.1.6", H100)
    folder = network_folder(tmp_path / "models", spec)
    stamp = stamps.wanted_stamp(spec, cache.file_digest(folder / "backbone.onnx"))
    (folder / "backbone.plan").write_bytes(b"plan")
    verdict = Verdict(margins=Margins(photos=6, batches=(1, 8), unmatched=0, allowed=0.05, tensor_error=0))
    record = stamp.model_copy(update={"plan": cache.digest(b"plan"), "verdict": verdict}).model_dump_json()
    (folder / "backbone.plan.json").write_text(record)
    return SimpleNamespace(repository=tmp_path / "models", folder=folder, spec=spec)


def test_a_fresh_plan_is_served_even_without_its_graph(stamped, tmp_path):
    (stamped.folder / "backbone.onnx").unlink()
    served = network_folder(derive(stamped.repository, tmp_path), stamped.spec)
    assert (served / "backbone.plan").read_bytes() == b"plan"


@pytest.mark.parametrize(
    ("version", "gpu", "both"),
    [("8.6.1.2", H100, r"8\.6\.1\.6.*8\.6\.1\.2"), ("8.6.1.6", L4, r"H100.*9\.0.*L4.*8\.9")],
)
def test_a_plan_from_elsewhere_is_refused_with_both_values(stamped, machine, tmp_path, version, gpu, both):
    machine(version, gpu)
    with pytest.raises(BoxcarError, match=f"{both}.*cannot be rebuilt"):
        derive(stamped.repository, tmp_path)
    assert any("the plan was built" in finding.text for finding in check_repository(stamped.repository))


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("backbone.plan", "is damaged"),
        ("backbone.onnx", "another graph"),
        ("backbone.plan.json", "no record"),
    ],
)
def test_a_changed_file_makes_the_plan_stale(stamped, file, reason):
    (stamped.folder / file).write_bytes(b"\xff")
    assert reason in stamps.staleness(stamped.folder, "backbone", stamped.spec)


@pytest.mark.parametrize(("gpus", "cause"), [([0, 1], "both H100.* and L4"), ([2], "GPU 2.*has 2")])
def test_the_listed_gpus_must_be_there_and_of_one_kind(toy_model, machine, tmp_path, gpus, cause):
    spec = build(toy_model, tmp_path, backend="python", serving={"gpus": gpus})
    machine("10.16.0.1", H100, L4)
    with pytest.raises(BoxcarError, match=cause):
        stamps.wanted_stamp(spec, "")


def test_no_plan_is_built_that_tritons_own_tensorrt_would_refuse(machine, monkeypatch):
    machine("10.16.0.72", H100)
    monkeypatch.setattr(backends, "find_triton", lambda: SimpleNamespace(backends={"tensorrt"}))
    for module in (backends, plans):
        monkeypatch.setattr(module, "gpu_obstacle", lambda: None)
    monkeypatch.setenv("TRT_VERSION", "10.16.0.72+cuda13.2")
    assert backends.choose_backend(Spec(topology="ensemble")).backend == "tensorrt_plan"
    monkeypatch.setenv("TRT_VERSION", "10.13.3.9")
    assert backends.choose_backend(Spec(topology="ensemble")).backend == "python"
    assert "10.13.3.9, and Python has 10.16.0.72" in plans.plan_obstacle(Spec(backend="tensorrt_plan"))


@pytest.mark.gpu
def test_a_second_build_takes_its_engine_from_the_cache(toy_model, tmp_path, caplog):
    build(toy_model, tmp_path / "first", backend="python")
    with caplog.at_level(logging.INFO):
        caplog.clear()
        build(toy_model, tmp_path / "second", backend="python")
    assert "from the cache" in caplog.text and "engine: building" not in caplog.text
    assert contents(tmp_path / "second") == contents(tmp_path / "first")
    assert contents(tmp_path / "first")["detector_fused/1/backbone.plan"]


@pytest.mark.gpu
def test_serve_replaces_a_stale_plan_without_touching_the_repository(toy_model, tmp_path):
    folder = network_folder(tmp_path, build(toy_model, tmp_path, backend="python", topology="fused"))
    stamp = json.loads((folder / "backbone.plan.json").read_text())
    stamp.update(tensorrt="tensorrt 8.6.1.6", plan=cache.digest(b"old"))
    (folder / "backbone.plan.json").write_text(json.dumps(stamp))
    (folder / "backbone.plan").write_bytes(b"old")
    before = contents(tmp_path)
    with serve(tmp_path) as server, Client(server.grpc_url) as client:
        assert_is_answer_to(5, client.detect(numbered_frame(5)))
    assert contents(tmp_path) == before


@pytest.mark.gpu
def test_doctor_reads_the_batch_of_someone_elses_engine(toy_model, tmp_path):
    from boxcar_build.engines.builder import build_plan

    def half(graph):
        return with_precision(graph, "fp16").SerializeToString()

    fixed = onnx.load(toy_model)
    fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    for name, plan in (
        ("fixed", build_plan(half(fixed), "fp16")),
        ("four", build_plan(half(onnx.load(toy_model)), "fp16", [(1, 4)])),
    ):
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "1" / "model.plan").write_bytes(plan)
        (tmp_path / name / "config.pbtxt").write_text('platform: "tensorrt_plan" max_batch_size: 8')
    errors = {
        finding.subject: finding.text for finding in check_repository(tmp_path) if finding.level == "error"
    }
    assert "is 8, but model.plan is fixed at batch 1" in errors["fixed"]
    assert "is 8, but model.plan is built for batches up to 4" in errors["four"]
