import re
import shlex
import shutil
from types import SimpleNamespace

import onnx
import onnx.parser
import pytest

from boxcar_build import build
from boxcar_build.engines import hardware
from boxcar_cli.tools.doctor import check_machine, check_repository, networks
from support.commands import run_boxcar
from support.repositories import edit

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
net (float[B,3,8,8] images) => (int32[B,1] count) { count = Identity(images) }
"""
BACKBONE = """
platform: "onnxruntime_onnx"  max_batch_size: 16
input { name: "images" data_type: TYPE_FP32 dims: [3, 8, 8] }
output { name: "count" data_type: TYPE_INT32 dims: [1] }
"""
AFTER = """
backend: "python"  max_batch_size: 16
input { name: "n" data_type: TYPE_INT32 dims: [1] }
output { name: "text" data_type: TYPE_STRING dims: [-1] }
"""
PIPELINE = """
name: "pipeline"  platform: "ensemble"  max_batch_size: 16
input [{ name: "IN" data_type: TYPE_FP32 dims: [3, 8, 8] }]
output [{ name: "OUT" data_type: TYPE_STRING dims: [2] }]
ensemble_scheduling { step [
  { model_name: "backbone" input_map { key: "images" value: "IN" } output_map { key: "count" value: "c" } },
  { model_name: "after" input_map { key: "n" value: "c" } output_map { key: "text" value: "OUT" } }
]}
"""


@pytest.fixture
def theirs(tmp_path):
    """A sound ensemble that Boxcar did not write."""
    for name, config in {"backbone": BACKBONE, "after": AFTER, "pipeline": PIPELINE}.items():
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "config.pbtxt").write_text(config)
    (tmp_path / "after" / "1" / "model.py").touch()
    write_network(tmp_path, NETWORK)
    return tmp_path


def write_network(repository, text):
    onnx.save(onnx.parser.parse_model(text), repository / "backbone" / "1" / "model.onnx")


def said(repository, level="error"):
    found = [finding for finding in check_repository(repository) if finding.level == level]
    assert all(finding.cure for finding in found)
    return "\n".join(f"{finding.subject}: {finding.text}. {finding.cure}" for finding in found)


def test_the_command_passes_a_sound_repository_and_fails_a_batch_1_backbone(theirs):
    assert run_boxcar("doctor", theirs).returncode == 0
    write_network(theirs, NETWORK.replace("[B,", "[1,"))
    done = run_boxcar("doctor", theirs)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "backbone: max_batch_size is 16, but model.onnx is fixed at batch 1" in done.stdout
    assert "cure: export it with a varying first axis" in done.stdout


def test_a_repository_in_git_is_sound(theirs):
    (theirs / ".git").mkdir()
    assert not said(theirs) and ".git: Triton alone" in said(theirs, "note")


def test_a_flat_count_is_explained_in_the_network_and_on_the_wire(theirs):
    write_network(theirs, NETWORK.replace("[B,1]", "[B]"))
    assert re.search(r"count is \[B,1\] in its config, and \[B\] in model.onnx.*reshape", said(theirs))
    config = theirs / "backbone" / "config.pbtxt"
    config.write_text(BACKBONE.replace("dims: [1]", "dims: [1] reshape { shape: [] }"))
    assert not said(theirs)
    config.write_text(BACKBONE.replace("16", "0").replace("[3,", "[-1, 3,").replace("[1]", "[-1]"))
    assert "backbone's count is [B], but is wired to after's n, which is [B,1]" in said(theirs)


@pytest.mark.parametrize(
    ("model", "old", "new", "both_values"),
    [
        ("after", "16", "4", "max_batch_size is 16, but that of its step after is 4"),
        (
            "after",
            "TYPE_INT32",
            "TYPE_FP32",
            "count is TYPE_INT32, but is wired to after's n, which is TYPE_FP32",
        ),
        ("after", 'name: "n"', 'name: "m"', "maps the input n of after, which has m"),
        ("after", 'name: "n"', 'name: "m"', "after needs the input m, and is given n"),
        ("after", "max_batch_size", "max_batch", "2:20 : .* has no field named .max_batch."),
        ("backbone", '"images"', '"input"', "config has the input input, and model.onnx has images"),
        ("backbone", "TYPE_FP32", "TYPE_FP16", "TYPE_FP16 in its config, and TYPE_FP32 in model.onnx"),
        ("pipeline", "[3, 8, 8]", "[3, 4, 8]", r"IN is \[B,3,4,8\], but .* \[B,3,8,8\]"),
        ("pipeline", '"n" value: "c"', '"n" value: "d"', "n reads d, which nothing writes; there are IN, c"),
        ("pipeline", '"after"', '"later"', "a step runs later, and the repository has after, backbone"),
        ("pipeline", '"pipeline"', '"yolo"', "config is named yolo, and its folder pipeline"),
    ],
)
def test_each_mismatch_is_given_with_both_values(theirs, model, old, new, both_values):
    edit(theirs / model / "config.pbtxt", old, new)
    assert re.search(both_values, said(theirs))


def test_a_model_without_a_config_is_wired_by_its_network(theirs):
    (theirs / "backbone" / "config.pbtxt").unlink()
    assert not said(theirs)
    write_network(theirs, NETWORK.replace("[B,", "[1,"))
    assert "max_batch_size is 16, but its step backbone is fixed at batch 1" in said(theirs)


def test_missing_and_damaged_files_are_named(theirs):
    (theirs / "pipeline" / "1").rmdir()
    (theirs / "after" / "1" / "model.py").unlink()
    (theirs / "backbone" / "1" / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert re.search("model.py is missing.*not an ONNX file.*no version folder", said(theirs), re.DOTALL)


def test_nms_left_in_a_graph_and_a_small_pool_are_warned_of(theirs):
    assert not re.search("NonMaxSuppression|pool", said(theirs, "warning"))
    write_network(theirs, NETWORK.replace("Identity", "NonMaxSuppression"))
    edit(theirs / "backbone" / "config.pbtxt", "dims: [1]", "dims: [84, 8400]")
    assert "model.onnx still holds NonMaxSuppression" in said(theirs, "warning")
    assert "take 87 MiB of the CUDA pool, which by default is 64 MiB" in said(theirs, "warning")


@pytest.mark.parametrize(("plugin", "cure"), [("BatchedNMS_TRT", "cuts the NMS"), ("NMS_TRT", "without NMS")])
def test_a_build_is_advised_only_for_an_nms_that_it_can_cut(theirs, plugin, cure):
    write_network(theirs, NETWORK.replace("Identity", plugin))
    assert cure in said(theirs, "warning")


def test_a_plan_of_another_tensorrt_is_given_with_both_versions(theirs, monkeypatch):
    edit(theirs / "backbone" / "config.pbtxt", "onnxruntime_onnx", "tensorrt_plan")
    (theirs / "backbone" / "1" / "model.plan").write_bytes(b"ftrt" + bytes([*[0] * 20, 8, 6, 1, 6]))
    monkeypatch.setattr(networks, "installed_tensorrt", lambda: "8.6.1.2")
    assert "built with TensorRT 8.6.1.6, and this machine has 8.6.1.2" in said(theirs)
    for spelling in ("8.6.1.6", "8.6.1", "8.6.1.post1"):
        monkeypatch.setattr(networks, "installed_tensorrt", spelling.strip)
        assert not said(theirs)


def test_a_plan_named_for_a_compute_capability_is_found(theirs):
    named = 'tensorrt_plan" cc_model_filenames { key: "9.0" value: "h100.plan" }'
    edit(theirs / "backbone" / "config.pbtxt", 'onnxruntime_onnx"', named)
    (theirs / "backbone" / "1" / "h100.plan").write_bytes(b"ptrt")
    assert "missing" not in said(theirs)


@pytest.mark.parametrize("keys", [{"topology": "fused", "device": "cpu"}, {"backend": "tensorrt_plan"}])
def test_a_built_repository_is_sound_until_it_is_edited(toy_model, tmp_path, keys):
    build(toy_model, tmp_path, outputs=["batched-nms", "efficient-nms", "deepstream"], **keys)
    assert not said(tmp_path)
    assert ("execution-policy=BLOCKING" in said(tmp_path, "note")) == ("backend" in keys)
    edit(tmp_path / "detector" / "boxcar.yaml", "score_threshold: 0.25", "score_threshold: 0.5")
    assert "boxcar.yaml has changed in defaults" in said(tmp_path, "warning")
    for config in tmp_path.glob("*/config.pbtxt"):
        edit(config, "max_batch_size: 8", "max_batch_size: 16")
    assert re.search("max_batch_size is 16, but limits.max_batch .* is 8", said(tmp_path))


def test_a_users_copies_are_no_fault_and_an_edited_config_is_warned_of(toy_model, tmp_path):
    build(toy_model, tmp_path, device="cpu", limits={"engine_batch": 16})
    shutil.copytree(tmp_path / "detector", tmp_path / "backup")
    (tmp_path / "detector_fused" / "2").mkdir()
    assert not said(tmp_path) + said(tmp_path, "warning") and "backup: Triton alone" in said(tmp_path, "note")
    edit(tmp_path / "detector_fused" / "config.pbtxt", "count: 2", "count: 5")
    assert re.search("detector_fused: config.pbtxt was edited.*--overwrite", said(tmp_path, "warning"))


def test_an_ensemble_is_a_fault_where_cuda_ipc_is_missing(toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "find_driver", lambda: None)
    build(toy_model, tmp_path, backend="tensorrt_plan")
    monkeypatch.setattr(hardware, "cuda_ipc_obstacle", lambda: "this is WSL2")
    assert re.search("it is an ensemble, and this is WSL2.*--topology fused", said(tmp_path))


def test_the_rebuild_command_can_be_pasted_whatever_the_folder_is_called(toy_model, tmp_path):
    out = tmp_path / "Ann's $models; v2"
    build(toy_model, out, topology="fused", device="cpu")
    spec = out / "detector" / "boxcar.yaml"
    edit(spec, "score_threshold: 0.25", "score_threshold: 0.5")
    command = re.search("run: (.*)", said(out, "warning"))[1]
    assert shlex.split(command) == ["boxcar", "build", str(spec), "--out", str(out)]


def test_a_docker_default_of_shared_memory_is_warned_of(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    monkeypatch.setattr(hardware, "find_driver", lambda: hardware.Driver((12, 4), ()))
    warnings = {finding.subject: finding for finding in check_machine() if finding.level == "warning"}
    assert set(warnings) == {"driver", "/dev/shm"}
    assert "64 MiB" in warnings["/dev/shm"].text and "--shm-size" in warnings["/dev/shm"].cure


@pytest.mark.gpu
def test_a_working_gpu_machine_is_found_sound():
    sound = {finding.subject for finding in check_machine() if finding.level == "ok"}
    assert sound >= {"driver", "GPU 0", "CUDA", "CuPy", "TensorRT", "Triton"}
