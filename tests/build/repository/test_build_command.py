import logging
import shutil
from types import SimpleNamespace

import pytest

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_build.engines import backends, hardware
from boxcar_build.repository.folders import detectors_in
from boxcar_build.repository.request import read_request
from boxcar_server import tensorrt_api
from boxcar_server.spec import Spec
from boxcar_server.spec.file import read_spec
from support.commands import run_boxcar
from support.repositories import contents, edit


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "find_driver", lambda: None)


def test_flags_reach_the_spec_and_the_account_is_printed(toy_model, tmp_path):
    (tmp_path / "labels.txt").write_bytes('\ufeffa "b"\r\n\r\nné\r\n$c\r\n'.encode())
    flags = "--name toy --size 64x64 --max-batch 3 --max-detections 7 --topology fused --device cpu"
    pixels = "--labels labels.txt --mean 1,2,3 --std 256 --channels bgr --resize stretch"
    drop_ins = "--outputs batched-nms --outputs efficient-nms --outputs batched-nms"
    done = run_boxcar(
        "build", toy_model, "--out", "out", *f"{flags} {pixels} {drop_ins}".split(), cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "read: the family yolov8" in done.stderr
    assert "device: cpu, on onnxruntime in fp32, because that was asked for" in done.stderr
    spec = read_spec(tmp_path / "out" / "toy" / "boxcar.yaml")
    assert spec.labels == ('a "b"', "né", "$c")
    assert (spec.input.mean, spec.input.std) == ((1, 2, 3), (256, 256, 256))
    assert (spec.input.channels, spec.input.resize) == ("bgr", "stretch")
    assert (spec.limits.max_batch, spec.limits.max_detections) == (3, 7)
    folders = {path.name for path in (tmp_path / "out").iterdir() if path.is_dir()}
    assert folders == {"toy", "toy_encoded", "toy_fused", "toy_batched_nms", "toy_efficient_nms"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--size 640p", "--size takes"), ("--mean 1,2", "--mean takes"), ("--name ../up", "`name` cannot be")],
)
def test_a_bad_flag_gets_one_message(toy_model, tmp_path, flags, cause):
    done = run_boxcar("build", toy_model, "--out", tmp_path / "out", *flags.split())
    assert done.returncode == 1 and cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("key", ["mean", "std"])
def test_normalisation_meant_for_pixels_in_0_to_1_is_refused(toy_model, tmp_path, key):
    with pytest.raises(BoxcarError, match=f"input.{key}.*multiply it by 255"):
        build(toy_model, tmp_path, input={key: [0.485, 0.456, 0.406]})


def test_without_a_gpu_auto_says_why_and_gpu_never_falls_back(toy_model, tmp_path, no_gpu, caplog):
    with pytest.raises(BoxcarError, match="cannot build for the GPU: no NVIDIA driver"):
        build(toy_model, tmp_path / "out", device="gpu")
    assert not (tmp_path / "out").exists()
    with caplog.at_level(logging.INFO):
        spec = build(toy_model, tmp_path / "out")
    assert (spec.device, spec.backend) == ("cpu", "onnxruntime")
    assert "because no NVIDIA driver" in caplog.text


@pytest.mark.parametrize(("device", "backend"), [("gpu", "onnxruntime"), ("cpu", "tensorrt_plan")])
def test_a_backend_on_the_wrong_device_is_refused(toy_model, tmp_path, device, backend):
    with pytest.raises(BoxcarError, match=f"{backend} backend runs on .* the device is {device}"):
        build(toy_model, tmp_path, device=device, backend=backend)


@pytest.mark.parametrize(
    ("module", "triton_has", "topology", "batches", "backend"),
    [
        ("tensorrt", {"tensorrt"}, "ensemble", True, "tensorrt_plan"),
        ("tensorrt", {"python"}, "ensemble", True, "python"),
        ("tensorrt_rtx", {"tensorrt"}, "ensemble", True, "python"),
        ("tensorrt", {"tensorrt"}, "fused", True, "python"),
        ("tensorrt", {"tensorrt"}, "ensemble", False, "python"),
    ],
)
def test_tensorrt_plan_is_chosen_only_where_it_can_run(
    monkeypatch, module, triton_has, topology, batches, backend
):
    monkeypatch.delenv("TRT_VERSION", raising=False)
    monkeypatch.setattr(backends, "gpu_obstacle", lambda: None)
    monkeypatch.setattr(tensorrt_api, "installed_module", lambda: module)
    monkeypatch.setattr(backends, "find_triton", lambda: SimpleNamespace(backends=triton_has))
    networks = {"backbone": {"inputs": {}, "outputs": {}, "batches": batches}}
    spec = backends.choose_backend(Spec(topology=topology, networks=networks))
    assert (spec.device, spec.backend) == ("gpu", backend)


def test_keys_merge_deeply_over_those_of_a_spec_file(toy_model, tmp_path):
    file = tmp_path / "toy.YML"
    file.write_text(f"source: {toy_model}\nlimits: {{max_batch: 2, max_detections: 5}}\n")
    limits = build(file, tmp_path / "out", device="cpu", limits={"max_batch": 4}).limits
    assert (limits.max_batch, limits.max_detections) == (4, 5)


def test_weights_and_pictures_are_recorded_by_their_whole_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.pth").touch()
    for given, recorded in (("mine.pth", str(tmp_path / "mine.pth")), ("COCO_V1", "COCO_V1")):
        assert read_request("torchvision:any", {"weights": given}).asked.weights == recorded
    assert read_request("m.onnx", {"calibrate": "a/*.jpg"}).asked.calibrate == f"{tmp_path}/a/*.jpg"


def test_a_typo_in_a_spec_names_the_key_and_the_line(toy_model, tmp_path):
    file = tmp_path / "boxcar.yaml"
    file.write_text(f"source: {toy_model}\nlimits:\n  max_bacth: 2\n")
    with pytest.raises(BoxcarError, match=r"3.*max_bacth.*max_batch"):
        build(file, tmp_path / "out")


@pytest.mark.parametrize("keeps_source", [True, False])
def test_a_built_spec_builds_the_same_repository(toy_model, tmp_path, no_gpu, keeps_source):
    source = shutil.copy(toy_model, tmp_path)
    build(source, tmp_path / "first", backend="tensorrt_plan", outputs=["deepstream"])
    if not keeps_source:
        (tmp_path / toy_model.name).unlink()
    build(tmp_path / "first" / "detector" / "boxcar.yaml", tmp_path / "second")
    assert contents(tmp_path / "second") == contents(tmp_path / "first")


def test_an_edited_spec_rebuilds_in_place_without_the_model_file(toy_model, tmp_path, no_gpu):
    out, file = tmp_path / "out", tmp_path / "out" / "detector" / "boxcar.yaml"
    build(shutil.copy(toy_model, tmp_path), out, backend="tensorrt_plan")
    (tmp_path / toy_model.name).unlink()
    edit(file, "topology: ensemble", "topology: fused")
    assert build(file, out, device="cpu").backend == "onnxruntime"
    assert (out / "detector_fused" / "1" / "backbone.onnx").exists()
    with pytest.raises(BoxcarError, match="does not exist"):
        build(file, out, input={"height": 128})


def test_an_edit_counts_only_once_it_is_built(toy_model, tmp_path):
    spec = build(toy_model, tmp_path, device="cpu", topology="ensemble")
    edit(tmp_path / "detector" / "boxcar.yaml", "topology: ensemble", "topology: fused")
    assert detectors_in(tmp_path) == [spec]


def test_another_family_drops_what_was_assumed_for_the_old(toy_model, tmp_path):
    build(toy_model, tmp_path, device="cpu")
    asked = read_request(tmp_path / "detector" / "boxcar.yaml", {"family": "yolox"}).asked
    assert "head" not in asked.model_fields_set
    assert {"height", "mean", "resize"} & asked.input.model_fields_set == {"height"}


def test_a_model_beside_its_spec_moves_with_the_repository(toy_model, tmp_path):
    build(toy_model, tmp_path / "first", device="cpu")
    build(shutil.copy(toy_model, tmp_path / "first" / "detector"), tmp_path / "first", device="cpu")
    moved = (tmp_path / "first").rename(tmp_path / "moved") / "detector"
    assert read_spec(moved / "boxcar.yaml").source == str(moved / toy_model.name)


@pytest.fixture
def no_cuda_ipc(monkeypatch, no_gpu):
    return lambda: monkeypatch.setattr(hardware, "cuda_ipc_obstacle", lambda: "this is WSL2")


@pytest.mark.parametrize(
    ("keys", "usually", "without_ipc"),
    [
        ({"backend": "python"}, "fused", "fused"),
        ({"backend": "tensorrt_plan"}, "ensemble", "fused"),
        ({"backend": "python", "prefer_ensemble": True}, "ensemble", "fused"),
        ({"device": "cpu", "prefer_ensemble": True}, "ensemble", "ensemble"),
        ({"backend": "python", "prefer_ensemble": True, "topology": "fused"}, "fused", "fused"),
        ({"backend": "python", "topology": "ensemble"}, "ensemble", "ensemble"),
    ],
)
def test_only_a_build_that_insists_gets_an_ensemble_without_cuda_ipc(
    toy_model, tmp_path, no_cuda_ipc, keys, usually, without_ipc
):
    stored = tmp_path / "first" / "detector" / "boxcar.yaml"
    assert build(toy_model, tmp_path / "first", **keys).topology == usually
    assert build(stored, tmp_path / "first").topology == usually
    no_cuda_ipc()
    assert build(toy_model, tmp_path / "second", **keys).topology == without_ipc
    assert build(stored, tmp_path / "first").topology == without_ipc
