import shutil
import socket
import subprocess
import tempfile

import numpy as np
import psutil
import pytest

from boxcar import BoxcarError, InvalidInputError
from boxcar_build import build, serve
from boxcar_build.engines import hardware
from boxcar_build.serving.flags import pool_sizes, tuning_flags
from boxcar_build.tritonserver import Triton, find_triton
from boxcar_cli._target import connect
from boxcar_server.spec.serving import Serving
from support.answers import numbered_frame
from support.commands import FREE_PORTS, boxcar
from support.repositories import ECHO_CONFIG, echo_repository, edit


def test_it_listens_on_loopback_alone(toy_server):
    sockets = psutil.Process(toy_server.pid).net_connections()
    addresses = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [address.removeprefix("::ffff:") for address in addresses] == ["127.0.0.1"] * 3


def test_a_moved_repository_with_stray_folders_is_served_by_its_own_name(toy_model, tmp_path, monkeypatch):
    build(toy_model, tmp_path / "first", name="patches", topology="fused")
    moved = shutil.move(tmp_path / "first", tmp_path / "my 'models'; $(x)")
    for folder in (moved / ".git", moved / "lost+found", tmp_path / "my temp"):
        folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "my temp"))
    with connect(str(moved), None, "detector") as client:
        assert list(client.detect(numbered_frame(2)).labels) == ["blue"]


@pytest.mark.parametrize(("model", "url"), [(None, None), ("a.onnx", "grpc://127.0.0.1:1")])
def test_a_command_takes_one_target(model, url):
    with pytest.raises(InvalidInputError, match="either --model"), connect(model, url, "detector"):
        pass


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        (
            {"model": "import absent_module"},
            [],
            "model echo did not load: ModuleNotFoundError: No module named",
        ),
        ({"config": ECHO_CONFIG + "max_bach_size: 8"}, [], 'no field named "max_bach_size"'),
        ({"config": ECHO_CONFIG.replace("python", "absent")}, [], "backend 'absent'"),
        ({}, ["--no-such-flag"], "unrecognized option '--no-such-flag'"),
        ({}, ["--log-verbose=loud"], "loud"),
    ],
)
def test_a_failed_start_gives_its_cause_in_one_line(tmp_path, files, flags, cause):
    with pytest.raises(BoxcarError) as failure, serve(echo_repository(tmp_path, **files), triton_flags=flags):
        pass
    assert cause in str(failure.value)
    assert "\n" not in str(failure.value)


def test_an_edit_that_was_not_built_is_warned_of(toy_model, tmp_path, caplog):
    built = build(toy_model, tmp_path, device="cpu", topology="fused")
    edit(tmp_path / "detector" / "boxcar.yaml", "score_threshold: 0.25", "score_threshold: 0.8")
    with serve(tmp_path) as server:
        assert server.detectors == (built,)
    assert "has changed in defaults. To serve that, run: boxcar build" in caplog.text


def test_a_busy_port_is_named(echo):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        done = subprocess.run(
            boxcar("serve", echo, *FREE_PORTS, f"--http-port={port}"), capture_output=True, text=True
        )
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert f"port {port}" in line
    assert "--http-port" in line


def test_folders_that_are_no_repository_are_explained(echo, tmp_path):
    (tmp_path / "photos").mkdir()
    for folder, message in [(tmp_path, "holds no models"), (echo / "echo", "folder that holds it")]:
        with pytest.raises(InvalidInputError, match=message), serve(folder):
            pass


def test_numpy_2_is_refused_for_the_triton_that_it_breaks(monkeypatch):
    home = find_triton().home
    monkeypatch.setattr(np, "__version__", "2.1.0")
    Triton(home, (2, 62)).check_numpy()
    with pytest.raises(BoxcarError, match=r"Triton 2\.51 .* NumPy 2\.1\.0.*numpy<2"):
        Triton(home, (2, 51)).check_numpy()


def test_a_plan_is_refused_by_a_triton_without_the_tensorrt_backend(toy_model, tmp_path):
    if "tensorrt" in find_triton().backends:
        pytest.skip("this Triton has it")
    build(toy_model, tmp_path, backend="tensorrt_plan")
    with pytest.raises(BoxcarError, match="--backend python"), serve(tmp_path):
        pass


def test_newer_flags_go_only_to_a_triton_that_has_them(toy_server):
    spec = toy_server.detectors[0].model_copy(update={"device": "cpu", "backend": "onnxruntime"})
    newer = {"--allow-client-shm", "--http-max-input-size"}
    triton = Triton(find_triton().home, (2, 68))
    vars(triton)["flags"] = newer
    shm, size = tuning_flags(triton, [spec], alone=True, client_shm=True)
    assert shm == "--allow-client-shm=true"
    assert int(size.partition("=")[2]) > 3 * spec.limits.max_pixels
    assert tuning_flags(triton, [spec], alone=True, client_shm=False) == [size]
    vars(triton)["flags"] = set()
    assert tuning_flags(triton, [spec], alone=True, client_shm=True) == []


def test_a_plans_instances_get_a_thread_each(toy_server):
    spec = toy_server.detectors[0].model_copy(update={"device": "cpu", "backend": "tensorrt_plan"})
    flags = tuning_flags(find_triton(), [spec], alone=True, client_shm=True)
    assert "--backend-config=tensorrt,execution-policy=BLOCKING" in flags


def test_each_gpu_gets_a_pool_for_the_detectors_on_it(toy_server, monkeypatch):
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("any", "9.0", 4)] * 3)

    def on(*gpus, topology="ensemble"):
        serving = Serving(gpus=gpus, instances=16)
        keys = {"device": "gpu", "topology": topology, "serving": serving}
        return toy_server.detectors[0].model_copy(update=keys)

    sizes, default = pool_sizes([on(0, 2), on(2)]), 64 << 20
    a_batch_each = 16 * 8 * 3 * 64 * 64 * 2
    assert sizes.keys() == {0, 2}
    assert default + a_batch_each < sizes[0] < sizes[2] - a_batch_each
    assert pool_sizes([on(1, topology="fused")]) == {1: default}
    assert pool_sizes([on(1)] * 99) == {1: 1 << 30}
    with pytest.raises(BoxcarError, match="is for GPU 99, but this machine has 3"):
        tuning_flags(find_triton(), [on(99)], alone=True, client_shm=True)
