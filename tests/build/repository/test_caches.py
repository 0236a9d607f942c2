import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from boxcar_build import build, cache
from support.repositories import contents


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))


def test_a_second_build_loads_no_importer_and_gives_the_same_files(toy_model, tmp_path):
    build(toy_model, tmp_path / "cold", device="cpu")
    script = "import sys, boxcar_build as b; b.build(*sys.argv[1:], device='cpu'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, toy_model, tmp_path / "warm"], text=True)
    assert not {"onnx", "onnxruntime", "cupy", "torch", "av"} & set(loaded.split())
    assert contents(tmp_path / "warm") == contents(tmp_path / "cold")


def test_a_rebuild_writes_a_graph_again_only_if_it_differs(toy_model, tmp_path):
    graph = tmp_path / "out" / "detector_fused" / "1" / "backbone.onnx"
    build(toy_model, tmp_path / "out", device="cpu")
    whole, inode = graph.read_bytes(), graph.stat().st_ino
    build(toy_model, tmp_path / "out", device="cpu")
    assert graph.stat().st_ino == inode
    for damaged in (whole[:-1], whole + b"x", whole[:-1] + b"\xa5"):
        graph.write_bytes(damaged)
        build(toy_model, tmp_path / "out", device="cpu", overwrite=True)
        assert graph.read_bytes() == whole


@pytest.mark.parametrize("external", [False, True])
def test_changed_weights_are_never_served_from_the_cache(toy_model, tmp_path, external):
    source, graph = tmp_path / "toy.onnx", "detector_fused/1/backbone.onnx"
    onnx.save(
        onnx.load(toy_model), source, save_as_external_data=external, location="data", size_threshold=100
    )
    build(source, tmp_path / "out", device="cpu")
    weights = tmp_path / "data" if external else source
    status, (old, new) = weights.stat(), (np.float32(value).tobytes() for value in (-4, -4.5))
    assert new not in contents(tmp_path / "out")[graph]
    weights.write_bytes(weights.read_bytes().replace(old, new))
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    build(source, tmp_path / "out", device="cpu")
    assert new in contents(tmp_path / "out")[graph]


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[: len(entry) // 2], lambda entry: entry[:-1] + b"\xa5"],
    ids=["emptied", "cut short", "one byte"],
)
def test_any_damaged_entry_is_made_again(toy_model, tmp_path, damage):
    build(toy_model, tmp_path / "clean", device="cpu")
    entries = contents(tmp_path / "cache" / "entries")
    assert len(entries) == 3
    for name, entry in entries.items():
        (tmp_path / "cache" / "entries" / name).write_bytes(damage(entry))
        build(toy_model, tmp_path / "again", device="cpu")
        assert contents(tmp_path / "again") == contents(tmp_path / "clean")
        assert contents(tmp_path / "cache" / "entries") == entries


def test_a_cache_that_cannot_be_written_fails_no_build(toy_model, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert build(toy_model, tmp_path / "out", device="cpu").family == "yolov8"
    assert "cannot write to the cache" in caplog.text


def test_past_its_limit_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.store(key, bytes(1000))
        os.utime(tmp_path / "cache" / "entries" / key, (age, age))
    cache.load("a")
    cache.store("c", bytes(1000))
    assert [key for key in "abc" if cache.load(key)] == ["a", "c"]
