import contextlib
import struct
import zlib
from concurrent.futures import wait

import numpy as np
import psutil
import pytest
from tritonclient.utils import InferenceServerException

from boxcar_build import build, serve
from support.answers import assert_answers_frame, encode, numbered_frame
from support.operating import processes_of, wait_until
from support.repositories import gated_repository, held
from support.stock import files, frames, stock_client
from support.toy import write_toy_model

MIB = 1 << 20
QUEUE, INSTANCES = 12, 2


@pytest.fixture(scope="module")
def gated(toy_model, tmp_path_factory):
    keys = {"limits": {"max_batch": 1}, "serving": {"max_queue": QUEUE, "instances": INSTANCES}}
    return gated_repository(toy_model, tmp_path_factory.mktemp("gated"), topology="ensemble", **keys)


@pytest.fixture(scope="module")
def server(gated):
    with serve(gated) as server:
        yield server


@pytest.mark.parametrize("step", ["preprocess", "backbone", "postprocess"])
def test_past_a_full_queue_requests_are_refused_without_waiting(server, gated, step):
    room = QUEUE + 4 * INSTANCES  # each runs one request, and has more made ready to follow it
    with stock_client(server) as client:
        with held(gated, f"detector_{step}"):
            futures = []
            for number in range(5 * room):
                futures.append(frames(client, numbered_frame(number)))
                wait(futures[-1:], timeout=0.02)
            wait_until(lambda: sum(future.done() for future in futures) >= 4 * room)
        accepted = [number for number, future in enumerate(futures) if not future.exception()]
        assert QUEUE <= len(accepted) <= room
        for number in accepted:
            assert_answers_frame(futures[number].result(), number)
        assert {future.exception().status() for future in futures if future.exception()} == {
            "StatusCode.UNAVAILABLE"
        }
        assert_answers_frame(frames(client, numbered_frame(5)).result(), 5)


def test_a_request_that_waited_too_long_is_refused(server, gated):
    with stock_client(server) as client:
        with held(gated, "detector_preprocess"):
            futures = [frames(client, numbered_frame(number), timeout_us=200_000) for number in range(QUEUE)]
            wait(futures, timeout=0.6)
        errors = [future.exception() for future in futures if future.exception()]
    assert errors
    assert all("UNAVAILABLE" in error.status() and "timeout" in error.message() for error in errors)


@pytest.mark.gpu
def test_tensors_that_overflow_the_cuda_pool_still_give_their_own_answers(tmp_path):
    model = write_toy_model(tmp_path / "large.onnx", size=640)
    build(model, tmp_path / "models", topology="ensemble", precision="fp32", limits={"max_batch": 16})
    batches = np.zeros((3, 16, 640, 640, 3), np.uint8)
    for request, index in np.ndindex(3, 16):
        batches[request, index, 8:16, 8 + 32 * index : 16 + 32 * index, request] = 255
    boxes = [[[6 + 32 * index, 6, 18 + 32 * index, 18]] for index in range(16)]
    default_pool = [f"--cuda-memory-pool-byte-size=0:{64 * MIB}"]  # one batch's pixels take 75 MiB
    with serve(tmp_path / "models", triton_flags=default_pool) as server, stock_client(server) as client:
        for request, future in enumerate([frames(client, *batch) for batch in batches]):
            assert future.result()["detection_classes"].tolist() == [[request]] * 16
            np.testing.assert_allclose(future.result()["detection_boxes"], boxes, atol=0.1)


def test_memory_levels_off_under_random_sizes_and_truncated_files(toy_server):
    random = np.random.default_rng(0)
    processes = [psutil.Process(toy_server.pid), *psutil.Process(toy_server.pid).children()]
    used = []
    with stock_client(toy_server) as client:
        for _ in range(200):
            futures, options = [], {"outputs": ["detection_classes"], "max_detections": 1}
            for number, frame in enumerate(np.zeros((10, *random.integers(64, 300, 2), 3), np.uint8)):
                frame[..., number % 3] = 255
                if number % 2:
                    jpeg = encode(frame, "JPEG", quality=90)
                    futures.append(files(client, jpeg[:-40] if number == 5 else jpeg, **options))
                else:
                    futures.append(frames(client, frame, **options))
            assert "INVALID_ARGUMENT" in futures[5].exception().status()
            for number in {*range(10)} - {5}:
                assert futures[number].result()["detection_classes"].tolist() == [[number % 3]]
            used.append(sum(process.memory_info().rss for process in processes))  # counts shared memory too
    assert np.median(used[-50:]) < max(used[:100]) + 16 * MIB


def test_a_frame_of_50_megapixels_passes_the_default_limits(server):
    photo = np.zeros((6144, 8192, 3), np.uint8)
    photo[..., 1] = 255
    with stock_client(server) as client:
        assert set(frames(client, photo).result()["detection_classes"][0]) == {1}


def png_that_claims(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(10 * MIB))) + chunk(b"IEND")


@pytest.mark.parametrize("side", [32_000, 11_000])
def test_a_png_that_claims_too_many_pixels_is_refused_under_a_memory_cap(server, side):
    steps = processes_of(server.pid, "detector_preprocess")
    soft, hard = steps[0].rlimit(psutil.RLIMIT_AS)

    def cpu_seconds():
        return sum(sum(step.cpu_times()) for step in steps)

    with contextlib.ExitStack() as stack, stock_client(server) as client:
        for step in steps:
            step.rlimit(psutil.RLIMIT_AS, (step.memory_info().vms + 128 * MIB, hard))
            stack.callback(step.rlimit, psutil.RLIMIT_AS, (soft, hard))
        before = cpu_seconds()
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*100,000,000"):
            files(client, png_that_claims(side)).result()
        assert cpu_seconds() - before < 1
        assert_answers_frame(frames(client, numbered_frame(9)).result(), 9)
