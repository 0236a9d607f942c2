import errno
import gc
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from boxcar import BoxcarError, Client, DeadlineExceededError
from boxcar.transport import by_reference, region_pool, regions
from support.answers import assert_is_answer_to, assert_same, encode, numbered_frame
from support.operating import regions_of

PROTOCOLS = pytest.mark.parametrize("protocol", ["grpc_url", "http_url"])


def blotches(height, width):
    coarse = np.random.default_rng(height).integers(0, 256, (height // 40 + 1, width // 40 + 1, 3), np.uint8)
    noise = np.random.default_rng(width).integers(0, 32, (height, width, 3), np.uint8)
    return coarse.repeat(40, 0).repeat(40, 1)[:height, :width] | noise


FRAMES = [blotches(*size) for size in [(128, 128), (360, 640), (1080, 1920), (333, 201), (64, 64), (40, 50)]]


@pytest.fixture(autouse=True)
def without_references(monkeypatch):
    """This module is about the routes that are left where frames cannot go by reference."""
    monkeypatch.setattr(by_reference, "AVAILABLE", False)


@pytest.fixture
def server(served, toy_model):
    """One that only this module's clients share memory with."""
    server = served(toy_model, topology="fused", limits={"max_batch": 4})
    yield server
    gc.collect()
    assert regions_of(server) == []


@pytest.fixture
def expected(server):
    with Client(server.grpc_url, transport="raw", shrink=False) as client:
        answers = [client.detect(frame, score=0.05) for frame in FRAMES]
    assert all(answers)
    return answers


def assert_answers(client, frames, expected):
    for frame, answer in zip(frames, expected, strict=True):
        assert_same(client.detect(frame, score=0.05), answer)


@PROTOCOLS
@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize("transport", ["auto", "shm", "raw"])
def test_lossless_transports_agree(server, expected, protocol, transport, shrink):
    with Client(getattr(server, protocol), transport=transport, shrink=shrink) as client:
        assert_answers(client, FRAMES, expected)
        assert_answers(client, [encode(FRAMES[1]), FRAMES[2][::-1].copy()[::-1]], expected[1:3])
        assert len(regions_of(server)) == (transport != "raw")


def test_jpeg_is_close_but_not_exact(server):
    frame = numbered_frame(7, scale=3)
    with Client(server.grpc_url) as lossless, Client(server.grpc_url, transport="jpeg") as lossy:
        exact, close = lossless.detect(frame), lossy.detect(frame)
    assert_is_answer_to(7, close, scale=3)
    assert 0 < abs(close.scores[0] - exact.scores[0]) < 0.2


def test_regions_are_reused_bounded_and_leave_no_file(server):
    with Client(server.grpc_url, max_in_flight=3) as client:
        client.detect_batch([numbered_frame(number) for number in range(60)])
        names = {region["name"] for region in regions_of(server)}
        assert 1 <= len(names) <= 3
        assert not any((regions.SHM_FOLDER / name).exists() for name in names)
        client.detect(numbered_frame(0))
        assert {region["name"] for region in regions_of(server)} == names


def run_a_client(server, ending):
    script = f"import boxcar, numpy, os; client = boxcar.Client({server.grpc_url!r}, transport='shm');"
    script += f"client.detect(numpy.zeros((9, 9, 3), 'uint8')); {ending}"
    assert subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stderr == b""


def test_a_client_that_is_never_closed_unregisters_at_exit(server):
    run_a_client(server, "")
    assert regions_of(server) == []


@PROTOCOLS
def test_a_dead_clients_regions_are_released_by_the_next_and_a_live_ones_are_not(server, protocol):
    with Client(server.grpc_url) as living:
        living.detect(numbered_frame(0))
        (kept,) = regions_of(server)
        run_a_client(server, "os._exit(0)")
        assert len(regions_of(server)) == 2
        with Client(getattr(server, protocol)) as client:
            client.detect(numbered_frame(0))
        assert regions_of(server) == [kept]


@PROTOCOLS
def test_a_region_is_released_after_a_request_that_was_given_up_on(server, protocol, monkeypatch):
    monkeypatch.setattr(region_pool, "RELEASE_TIMEOUT_S", 60)  # a busy machine decodes slowly
    Image.new("RGB", (5000, 5000)).save(slow_to_decode := io.BytesIO(), "GIF")
    with Client(getattr(server, protocol)) as client:
        client.detect(numbered_frame(0))
        monkeypatch.setattr(client._retrier, "_timeout_s", 0.05)
        with pytest.raises(DeadlineExceededError):
            client.detect(slow_to_decode.getvalue())
    assert regions_of(server) == []


def test_a_region_that_could_not_be_released_in_time_is_released_later(server, monkeypatch):
    with monkeypatch.context() as patch, Client(server.grpc_url) as client:
        patch.setattr(region_pool, "RELEASE_TIMEOUT_S", 0)
        client.detect(numbered_frame(0))
    assert len(regions_of(server)) == 1
    with Client(server.grpc_url) as client:
        client.detect(numbered_frame(0))
    assert regions_of(server) == []


def another_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(regions, "SHM_FOLDER", tmp_path)


def no_shared_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(regions, "SHM_FOLDER", tmp_path / "absent")


def full_shared_memory(monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", refuse)


@PROTOCOLS
@pytest.mark.parametrize("obstacle", [another_machine, no_shared_memory, full_shared_memory])
def test_auto_falls_back_and_shm_says_why_not(server, protocol, obstacle, monkeypatch, tmp_path):
    obstacle(monkeypatch, tmp_path)
    with Client(getattr(server, protocol)) as client:
        assert_is_answer_to(5, client.detect(numbered_frame(5)))
        assert regions_of(server) == []
    with pytest.raises(BoxcarError, match="cannot share memory"):
        Client(getattr(server, protocol), transport="shm").detect(numbered_frame(5))
    assert list(tmp_path.iterdir()) == []


class ArrayInterfaceOnly:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class DlpackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.gpu
@PROTOCOLS
@pytest.mark.parametrize("transport", ["auto", "cuda_shm", "shm", "raw"])
def test_frames_on_the_gpu(server, expected, protocol, transport):
    import cupy

    on_gpu = [cupy.asarray(frame) for frame in FRAMES]
    with Client(getattr(server, protocol), transport=transport) as client:
        for frames in (on_gpu, map(ArrayInterfaceOnly, on_gpu), map(DlpackOnly, on_gpu), FRAMES):
            assert_answers(client, frames, expected)
        assert len(regions_of(server, "cuda")) == (transport in ("auto", "cuda_shm"))
        bgr = cupy.asarray(np.stack([numbered_frame(number)[..., ::-1] for number in range(10)]))
        for number, found in enumerate(client.detect_batch(bgr[..., ::-1])):
            assert_is_answer_to(number, found)
    assert regions_of(server, "cuda") == []


@pytest.mark.gpu
def test_a_gpu_frame_is_read_only_once_its_stream_has_written_it(server):
    import cupy

    source = (
        'extern "C" __global__ void wait() { for (long long t = clock64(); clock64() - t < 300000000;); }'
    )
    wait = cupy.RawKernel(source, "wait")
    finished, frame = cupy.asarray(numbered_frame(9)), cupy.zeros((64, 64, 3), np.uint8)
    with Client(server.grpc_url, transport="cuda_shm") as client:
        assert len(client.detect(frame)) == 0
        with cupy.cuda.Stream(non_blocking=True):
            wait((1,), (1,), ())
            frame[...] = finished
            future = client.submit([frame])
        assert_is_answer_to(9, future.result()[0])
