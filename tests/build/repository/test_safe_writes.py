import errno
import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from boxcar import BoxcarError, Client
from boxcar_build import build, serve
from boxcar_build.repository.folders import detectors_in
from support import killed_builds
from support.commands import run_boxcar
from support.repositories import contents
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


@pytest.fixture(params=["beside", "mount point"])
def draft_place(request, monkeypatch):
    def across_mounts(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    if request.param == "mount point":
        monkeypatch.setattr(os, "link", across_mounts)


def test_a_build_killed_at_any_moment_leaves_the_old_repository_or_the_new(toy_model, repository, rebuilt):
    old, seen, steps = contents(repository), [], random.Random(0)
    command = [sys.executable, killed_builds.__file__, toy_model, repository, json.dumps(NEW)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as builds:
        for moment in itertools.accumulate(steps.randint(2, 6) for _ in range(1000)):
            print(moment, file=builds.stdin, flush=True)
            status = int(builds.stdout.readline())
            seen.append([old, rebuilt].index(contents(repository)))
            if status != -signal.SIGKILL:
                break
            build(toy_model, repository, **OLD)  # which must also clear what the killed one left
            assert list(repository.parent.iterdir()) == [repository]
    assert status == 0
    assert seen == sorted(seen) and seen.count(0) > 10 and seen.count(1) > 1


def test_a_rebuild_drops_stale_folders_and_keeps_the_rest(toy_model, repository, rebuilt, draft_place):
    inode = repository.stat().st_ino  # what a shell or a bind mount holds on to
    build(toy_model, repository, **NEW)
    assert contents(repository) == rebuilt
    assert repository.stat().st_ino == inode
    assert list(repository.parent.iterdir()) == [repository]


@pytest.mark.parametrize("moves_done", [0, 3, 7])
def test_ctrl_c_among_the_renames_undoes_them(toy_model, repository, draft_place, monkeypatch, moves_done):
    old, move, moves = contents(repository), shutil.move, itertools.count()

    def interrupted(source, target):
        if next(moves) == moves_done:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(shutil, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build(toy_model, repository, **NEW)
    assert contents(repository) == old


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
    [("theirs", "was not made by boxcar build"), ("detector_encoded", "belongs to the detector detector")],
)
def test_a_name_that_collides_is_refused(toy_model, repository, name, cause):
    old = contents(repository)
    with pytest.raises(BoxcarError, match=cause):
        build(toy_model, repository, name=name, **NEW)
    assert contents(repository) == old


def test_a_detectors_own_folder_is_no_repository(toy_model, repository):
    with pytest.raises(BoxcarError, match="one model of a repository"):
        build(toy_model, repository / "detector", **NEW)


def test_a_rebuild_keeps_what_was_put_beside_the_spec(toy_model, repository, draft_place):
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
    assert "fails on photos" in caplog.text and (repository / "photos").is_dir()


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
