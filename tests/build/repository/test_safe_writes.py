import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from boxcar import BoxcarError, Client
from boxcar_build import build, serve
from boxcar_build.repository import building
from boxcar_build.repository.commits import settled
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import detectors_in
from support import killed_builds
from support.commands import run_boxcar
from support.repositories import contents, edit
from support.stock import plain_triton
from support.toy import toy_frame

OLD = {"device": "cpu", "topology": "ensemble", "outputs": ["deepstream"]}
NEW = {"device": "cpu", "topology": "fused", "limits": {"max_batch": 2}}


@pytest.fixture
def repository(toy_model, tmp_path):
    """With the old detector, and a model that someone else put there."""
    folder = tmp_path / "home" / "models"
    build(toy_model, folder, **OLD)
    (folder / "theirs" / "1").mkdir(parents=True)
    (folder / "theirs" / "1" / "model.py").write_text("precious")
    return folder


@pytest.fixture
def rebuilt(toy_model, repository, tmp_path):
    """What the repository should hold after the new build."""
    build(toy_model, tmp_path / "new", **NEW)
    shutil.copytree(repository / "theirs", tmp_path / "new" / "theirs")
    return contents(tmp_path / "new")


@pytest.fixture(scope="module")
def killed_build():
    with killed_builds.killer() as function:
        yield function


def without_drafts(files):
    return {path: content for path, content in files.items() if not path.startswith(".boxcar-")}


def test_a_build_killed_at_any_moment_is_not_made_or_is_completed(
    toy_model, repository, rebuilt, killed_build
):
    old, seen, steps, halfway = contents(repository), [], random.Random(0), 0
    for moment in itertools.accumulate(steps.randint(2, 6) for _ in range(1000)):
        status = killed_build(moment, toy_model, repository, **NEW)
        left = without_drafts(contents(repository))
        if left not in (old, rebuilt):  # Triton alone finds configs of one build only, and with its files.
            halfway += 1
            configs = [path for path in left if path.endswith("config.pbtxt")]
            whole = [each for each in (old, rebuilt) if all(each.get(path) == left[path] for path in configs)]
            runs = [path for path in left if "/1/" in path]
            assert not configs or any(all(each.get(path) == left[path] for path in runs) for each in whole)
        detectors_in(repository)  # as `serve` does first
        seen.append([old, rebuilt].index(without_drafts(contents(repository))))
        if status != -signal.SIGKILL:
            break
        build(toy_model, repository, **OLD)
        assert contents(repository) == old
    assert status == 0
    assert seen == sorted(seen) and seen.count(0) > 1 and halfway > 4


@pytest.mark.parametrize("seed", [1, 2])
def test_no_build_or_kill_touches_a_users_files(toy_model, repository, killed_build, seed):
    """Files are added, changed and copied before builds, and between a kill and the build that follows."""
    chance, users, outcomes = random.Random(seed), {}, set()
    folders = [f"detector{end}" for end in ("", "_encoded", "_fused", "_backbone", "_deepstream", "_old")]
    names = [
        "notes.txt",
        "1/best.onnx",
        "2/model.py",
        "1/model.py",
        "1/backbone.plan",
        "labels.txt",
        ".hidden",
    ]
    for turn in range(20):
        ours = sorted(path for path in repository.glob("detector*/**/*.*") if path.is_file())
        ours = [path for path in ours if path.name not in ("boxcar.yaml", "boxcar.sha256")]
        added = repository / chance.choice(folders) / chance.choice(names)
        file = chance.choice(ours) if chance.random() < 0.2 else added
        file.parent.mkdir(parents=True, exist_ok=True)
        users[file] = (file.read_bytes() if file.exists() else b"") + f"# turn {turn}\n".encode()
        file.write_bytes(users[file])
        moment = chance.choice([0, chance.randint(1, 60)])
        status = killed_build(moment, toy_model, repository, **chance.choice([OLD, NEW]))
        outcomes.add(status)
        assert {path: path.read_bytes() for path in users} == users
        if status == killed_builds.REFUSED:  # The user moves their files away.
            for path in users:
                path.unlink()
            users.clear()
    assert outcomes == {0, killed_builds.REFUSED, -signal.SIGKILL}
    assert (repository / "theirs" / "1" / "model.py").read_text() == "precious"


def test_a_rebuild_drops_stale_folders_and_keeps_the_rest(toy_model, repository, rebuilt):
    inode = repository.stat().st_ino  # what a shell or a bind mount holds on to
    (repository / "detector_backbone" / "1" / "__pycache__").mkdir()
    (repository / "detector_backbone" / "1" / "__pycache__" / "model.pyc").write_text("Triton's")
    build(toy_model, repository, **NEW)
    assert contents(repository) == rebuilt
    assert repository.stat().st_ino == inode
    subprocess.run(["sha256sum", "--check", "detector/boxcar.sha256"], cwd=repository, check=True)


@pytest.mark.parametrize("moves_done", [0, 3])
def test_ctrl_c_among_the_renames_completes_them(toy_model, repository, rebuilt, monkeypatch, moves_done):
    move, moves = shutil.move, itertools.count()

    def interrupted(source, target):
        if next(moves) == moves_done:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(shutil, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build(toy_model, repository, **NEW)
    assert contents(repository) == rebuilt


def test_a_build_waits_for_a_reader(toy_model, repository, rebuilt):
    old = contents(repository)
    with ThreadPoolExecutor(1) as pool, settled(repository):
        later = pool.submit(build, toy_model, repository, **NEW)
        assert not wait([later], timeout=1).done and contents(repository) == old
    assert contents(repository) == rebuilt


def test_copies_and_added_files_are_kept_and_not_served(toy_model, repository, tmp_path):
    shutil.copytree(repository / "detector", repository / "backup")
    shutil.copytree(repository / "detector_backbone", repository / "detector_a_copy")
    shutil.copytree(repository / "detector_backbone" / "1", repository / "detector_backbone" / "2")
    source = shutil.copy(toy_model, repository / "detector" / "1")
    added = ("backup", "detector_a_copy", "detector_backbone/2", "detector/1/toy")
    before = {path: file for path, file in contents(repository).items() if path.startswith(added)}
    build(source, repository, **OLD, labels=["x", "y", "z"])
    assert contents(repository).items() > before.items()
    assert [folder.name for folder in derive(repository, tmp_path).glob("*copy")] == []
    for name in ("theirs", "backup", "detector_a_copy"):
        shutil.rmtree(repository / name)
    with plain_triton(repository, tmp_path) as server, Client(server.grpc_url) as client:
        assert list(client.detect(toy_frame((2, 2, 1, 0.9))).labels) == ["y"]


@pytest.mark.parametrize(
    ("path", "after_importing"),
    [
        ("detector/config.pbtxt", False),
        ("detector_postprocess/1/model.py", False),
        ("detector_deepstream/nvinferserver.txt", False),
        ("detector_backbone/2/backbone.onnx", True),
        ("detector_fused/config.pbtxt", True),
    ],
)
def test_a_file_in_the_way_stops_the_build_early(
    toy_model, repository, rebuilt, monkeypatch, path, after_importing
):
    (repository / path).parent.mkdir(exist_ok=True)
    with (repository / path).open("a") as file:
        file.write("# mine\n")
    before = contents(repository)
    with (
        monkeypatch.context() as patch,
        pytest.raises(BoxcarError, match=f"{path} is in the way.*--overwrite"),
    ):
        patch.delattr(building, "quantized" if after_importing else "graphs_of")
        build(toy_model, repository, **NEW)
    assert contents(repository) == before
    build(toy_model, repository, **NEW, overwrite=True)
    assert contents(repository) == rebuilt


@pytest.mark.parametrize("path", ["detector_backbone/1/backbone.onnx", "detector_backbone/2/best.onnx"])
def test_an_input_is_never_replaced(toy_model, repository, tmp_path, path):
    (repository / path).parent.mkdir(exist_ok=True)
    shutil.copy(toy_model, repository / path)
    (tmp_path / "link.onnx").symlink_to(repository / path)
    before = contents(repository)
    for source in (repository / path, tmp_path / "link.onnx"):
        with pytest.raises(BoxcarError, match=f"{path} is an input"):
            build(source, repository, **NEW, overwrite=True)
    assert contents(repository) == before


@pytest.mark.parametrize(
    "lost", ["detector", "detector/boxcar.sha256", "detector_backbone", "detector/boxcar.yaml"]
)
def test_a_detector_that_was_partly_deleted_is_built_again(toy_model, repository, rebuilt, lost):
    shutil.move(repository / lost, repository.parent / "bin")
    build(toy_model, repository, **NEW)
    assert contents(repository) == rebuilt


def test_a_list_of_checksums_reaches_no_file_outside_the_repository(toy_model, repository):
    (outside := repository.parent / "empty.txt").touch()
    edit(repository / "detector" / "boxcar.sha256", "detector/1/.keep", "../empty.txt")
    build(toy_model, repository, **NEW, overwrite=True)
    assert outside.exists()


def test_a_full_disk_leaves_the_old_repository(toy_model, repository, tmp_path):
    def no_room_for_the_graph():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    old = contents(repository)
    environment = {**os.environ, "BOXCAR_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = "build", toy_model, "--out", repository, "--device", "cpu", "--topology", "fused"
    done = run_boxcar(*arguments, env=environment, preexec_fn=no_room_for_the_graph)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"cannot write to {repository}" in done.stderr
    assert contents(repository) == old
    assert list(repository.parent.iterdir()) == [repository]


def test_builds_at_once_take_turns(toy_model, repository, rebuilt):
    old = contents(repository)
    wishes = [OLD, NEW, {**NEW, "name": "second"}, NEW, OLD, {**OLD, "name": "third"}]
    with ThreadPoolExecutor(len(wishes)) as pool:
        list(pool.map(lambda keys: build(toy_model, repository, **keys), wishes))
    assert [spec.name for spec in detectors_in(repository)] == ["detector", "second", "third"]
    rest = {
        path: file for path, file in contents(repository).items() if not path.startswith(("second", "third"))
    }
    assert rest in (old, rebuilt)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("theirs", "theirs is in the way"), ("detector_encoded", "belongs to the detector detector")],
)
def test_a_name_that_collides_is_refused(toy_model, repository, name, cause):
    old = contents(repository)
    with pytest.raises(BoxcarError, match=cause):
        build(toy_model, repository, name=name, **NEW)
    assert contents(repository) == old


def test_a_detectors_own_folder_is_no_repository(toy_model, repository):
    with pytest.raises(BoxcarError, match="one model of a repository"):
        build(toy_model, repository / "detector", **NEW)


def test_a_rebuild_keeps_what_was_put_beside_the_spec(toy_model, repository):
    home = repository / "detector"
    (home / "weights").mkdir()
    (home / "notes.txt").write_text("mine")
    source = Path(shutil.copy(toy_model, home / "weights"))
    build(source, repository, **NEW)
    assert source.read_bytes() == toy_model.read_bytes()
    assert (home / "notes.txt").read_text() == "mine"


def test_a_folder_that_is_no_model_is_kept_and_warned_of(toy_model, repository, caplog):
    (repository / "photos").mkdir()
    build(toy_model, repository, **NEW)
    assert f"fails on {repository / 'photos'}" in caplog.text and (repository / "photos").is_dir()


def test_a_step_cannot_take_the_folder_of_another_detector(toy_model, repository):
    build(toy_model, repository, name="detector_fused", **OLD)
    with pytest.raises(BoxcarError, match="belongs to the detector detector_fused"):
        build(toy_model, repository, **NEW)


def test_a_moved_read_only_repository_serves_both_its_detectors(toy_model, tmp_path):
    source = shutil.copy(toy_model, tmp_path)
    build(source, tmp_path / "built", name="a", topology="fused")
    build(source, tmp_path / "built", name="b", topology="fused", labels=["x", "y", "z"])
    moved = (tmp_path / "built").rename(tmp_path / "moved here")
    (tmp_path / toy_model.name).unlink()
    for path in [moved, *moved.rglob("*")]:
        path.chmod(0o555)
    before = contents(moved)
    with serve(moved) as server:
        for name, label in (("a", "green"), ("b", "y")):
            with Client(server.grpc_url, name=name) as client:
                assert list(client.detect(toy_frame((2, 2, 1, 0.9))).labels) == [label]
    assert contents(moved) == before
