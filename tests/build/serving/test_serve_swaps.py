"""Twenty swaps between two families with different labels and sizes, under traffic."""

import itertools
import re
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from boxcar import Client
from boxcar_build import build, serve
from boxcar_build.serving.process import SHM
from support.camera import camera
from support.commands import run_tool
from support.graphs import write_fixed_head
from support.operating import wait_until
from support.toy import toy_frame
from support.traffic import Best, traffic

SWAPS = 20


def test_on_the_cpu(toy_model, tmp_path):
    rows = np.zeros((1, 3 * (16**2 + 8**2 + 4**2), 7), np.float32)
    rows[..., :4] = 64, 64, 40, 20
    rows[0, 0, 4:] = 0.9, 0.1, 0.8
    other = write_fixed_head(tmp_path / "other.onnx", {"output0": rows}, size=128)
    Image.fromarray(toy_frame((2, 3, 0, 0.9), scale=4)).save(photo := tmp_path / "photo.png")
    shared = {"device": "cpu", "serving": {"instances": 1}}
    pets = {"family": "yolov5", "labels": ["cat", "dog"]}
    expected, results = swap_under_traffic([(toy_model, shared), (other, shared | pets)], photo, tmp_path)
    assert [best.label for best in expected] == ["red", "dog"]
    seen = [(each.detections.labels[0], each.detections.class_ids[0]) for each in results]
    assert set(seen) == {("red", 0), ("dog", 1)}


@pytest.mark.gpu
def test_on_the_gpu(data, tmp_path):
    numbered = {"labels": [f"thing {number}" for number in range(80)]}
    builds = [(data / "models" / "yolov8n.onnx", {}), (data / "models" / "yolox_nano.onnx", numbered)]
    builds = [(model, {"device": "gpu", **keys}) for model, keys in builds]
    expected, _ = swap_under_traffic(
        builds, data / "coco" / "images" / "000000000139.jpg", tmp_path, gpu=True
    )
    assert not expected[0]._replace(label=None).matches(expected[1])


def swap_under_traffic(builds, photo, folder, *, gpu=False):
    """Return each model's answer for the photo, and the camera's results."""
    repository, memory, started = folder / "models", [], time.monotonic()
    build(builds[0][0], repository, **builds[0][1])
    with serve(repository, watch=True, web_port=0) as server, camera("rtsp") as live:
        pid, steps = server.pid, len(psutil.Process(server.pid).children())
        with traffic(server, photo, live.url) as (answers, hear_from_all), Client(server.grpc_url) as judge:
            expected = [Best.of(judge.detect(photo))]
            hear_from_all()
            for swap in range(1, SWAPS + 1):
                (before,) = server.detectors
                build(builds[swap % 2][0], repository, **builds[swap % 2][1])
                wait_until(lambda before=before: server.detectors[0] is not before)
                wait_until(lambda: len(psutil.Process(pid).children()) == steps, every_s=0.1)
                hear_from_all()
                expected += [Best.of(judge.detect(photo))] * (swap == 1)
                assert all(
                    each[-1].matches(expected[swap % 2]) for name, each in answers.items() if name != "camera"
                )
                memory.append(memory_mib(pid, gpu))
                print(f"swap {swap} at {time.monotonic() - started:.0f} s: {memory[-1]}", flush=True)
        assert server.pid == pid
    results = answers.pop("camera")
    print({"camera": len(results), **{name: len(each) for name, each in answers.items()}})
    for name, each in answers.items():
        assert all(best.matches(expected[0]) or best.matches(expected[1]) for best in each), name
    assert all(earlier.frame < later.frame for earlier, later in itertools.pairwise(results))
    for kind, settled in memory[3].items():
        assert memory[-1][kind] < settled * 1.1 + 32, (kind, memory)
    return expected, results


def memory_mib(pid, gpu):
    triton = psutil.Process(pid)
    used = {
        "triton": triton.memory_info().rss,
        "steps": sum(step.memory_info().rss for step in triton.children()),
        "shared": sum(file.stat().st_size for file in SHM.glob(f"boxcar_{psutil.Process().pid}_*")),
    }
    if gpu:
        listed = run_tool(
            "nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
        )
        by_pid = dict(map(int, re.findall(r"\d+", line)) for line in listed.splitlines() if "N/A" not in line)
        used["gpu"] = sum(by_pid.get(each.pid, 0) for each in [triton, *triton.children()]) << 20
    return {kind: nbytes >> 20 for kind, nbytes in used.items()}
