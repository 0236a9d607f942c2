"""Frames by reference, and the memory that the client keeps for them."""

import contextlib
import errno
import gc
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from boxcar import Client, DeadlineExceededError, InvalidInputError
from boxcar.contract import references
from boxcar.transport import by_reference, payloads, pool, scheduler
from boxcar.transport.grpc_link import GrpcLink
from support.answers import assert_is_answer_to, assert_same, encode, numbered_frame

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the route needs Linux")

BY_REFERENCE = "detector_by_reference"


@pytest.fixture
def server(served, toy_model):
    yield served(toy_model, topology="fused", limits={"max_batch": 4})
    gc.collect()
    assert segments() == {}


@pytest.fixture
def requests(monkeypatch):
    """The model and the number of frames of each gRPC request."""
    seen, infer = [], GrpcLink.infer

    def watched(link, request, *rest):
        seen.append((request.model, request.shape[0]))
        return infer(link, request, *rest)

    monkeypatch.setattr(GrpcLink, "infer", watched)
    return seen


def segments():
    """This process's segments: their sizes by name."""
    found = {}
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if "boxcar-frames" in (name := str(descriptor.readlink())):
                found[name] = descriptor.stat().st_size
    return found


@pytest.mark.parametrize("protocol", ["grpc_url", "http_url"])
@pytest.mark.parametrize("shrink", [True, False])
def test_answers_equal_those_of_bytes(server, protocol, shrink):
    noise = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8).repeat(50, 0).repeat(50, 1)
    frames = [noise, noise[:192, :192], noise[:333, :201, ::-1], noise[:41, :55], noise[::-1]]
    with Client(server.grpc_url, transport="raw", shrink=False) as client:
        expected = client.detect_batch(frames, score=0.05)
    assert all(expected)
    with Client(getattr(server, protocol), shrink=shrink) as client:
        for answers in (client.detect_batch(frames, score=0.05), client.submit(frames, score=0.05).result()):
            for found, answer in zip(answers, expected, strict=True):
                assert_same(found, answer)
        assert segments()


def test_frames_of_different_sizes_share_a_request_and_files_go_their_own_way(server, requests):
    frames = [numbered_frame(number, scale=number) for number in (1, 2, 3)]
    with Client(server.grpc_url, shrink=False) as client:
        *answers, of_file = client.detect_batch([*frames, encode(frames[0])])
    for number, found in enumerate(answers, 1):
        assert_is_answer_to(number, found, scale=number)
    assert_is_answer_to(1, of_file)
    assert sorted(requests) == [(BY_REFERENCE, 3), ("detector_encoded", 1)]


def test_segments_are_few_and_live_until_the_client_closes(server):
    with Client(server.grpc_url, max_in_flight=3) as client:
        client.detect_batch([numbered_frame(number) for number in range(60)])
        assert 1 <= len(first := segments()) <= 3
        futures = [client.submit([numbered_frame(number)] * 30) for number in range(6)]
        for number, future in enumerate(futures):
            for found in future.result():
                assert_is_answer_to(number, found)
        assert first.keys() <= segments().keys()
        assert len(segments()) <= 6
    assert segments() == {}


def test_submit_writes_each_frame_once(server, monkeypatch):
    written, write = [], payloads.write_pixels
    monkeypatch.setattr(payloads, "write_pixels", lambda *arrays: written.append(write(*arrays)))
    monkeypatch.setattr(scheduler, "snapshot", None)
    with Client(server.grpc_url) as client:
        frames = [numbered_frame(number, scale=2) for number in range(9)]
        future = client.submit(frames)
        for frame in frames:
            frame[...] = 0
        for number, found in enumerate(future.result()):
            assert_is_answer_to(number, found, scale=2)
    assert len(written) == 9


def test_segments_stay_within_the_budget(server, monkeypatch):
    monkeypatch.setattr(pool, "BUDGET_BYTES", 4 << 20)

    def detect(number):
        scale = 1 + number % 16
        assert_is_answer_to(number, client.detect(numbered_frame(number, scale=scale)), scale=scale)

    with Client(server.grpc_url, shrink=False) as client, ThreadPoolExecutor(8) as threads:
        list(threads.map(detect, range(64)))
        assert 0 < sum(segments().values()) <= 4 << 20


def test_a_segment_is_not_used_again_after_a_timeout(server):
    with Client(server.grpc_url, timeout_s=1.5) as client:
        client.detect(numbered_frame(0))
        before = segments()
        os.kill(server.pid, signal.SIGSTOP)
        try:
            with pytest.raises(DeadlineExceededError):
                client.detect(numbered_frame(1))
        finally:
            os.kill(server.pid, signal.SIGCONT)
        assert_is_answer_to(2, client.detect(numbered_frame(2)))
        gc.collect()
        assert len(segments()) == 1
        assert segments() != before


def test_a_server_that_cannot_reach_the_segment_gets_the_frames_another_way(
    server, requests, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "boxcar")
    describe = references.Segment.references
    with monkeypatch.context() as patch, Client(server.grpc_url, shrink=False) as client:
        wrong_secret = [0, 0, 1, 0, 0, 0, 0]
        patch.setattr(references.Segment, "references", lambda *given: describe(*given) ^ wrong_secret)
        frames = [numbered_frame(number, scale=number) for number in (1, 2, 1)]
        for answers in (client.submit(frames).result(), client.detect_batch(frames)):
            for number, found in zip((1, 2, 1), answers, strict=True):
                assert_is_answer_to(number, found, scale=number)
    assert [model for model, _ in requests] == [BY_REFERENCE] + ["detector"] * 4
    assert "names no sealed segment" in caplog.text
    caplog.clear()


def test_the_route_is_tried_again_later(server, requests, monkeypatch):
    monkeypatch.setattr(by_reference, "ASK_AGAIN_S", 0)
    with Client(server.grpc_url) as client:
        with monkeypatch.context() as patch:
            patch.setattr(by_reference, "MODEL_SUFFIX", "_absent")
            assert_is_answer_to(1, client.detect(numbered_frame(1)))
        assert_is_answer_to(2, client.detect(numbered_frame(2)))
    assert [model for model, _ in requests] == ["detector_absent", "detector", BY_REFERENCE]


def test_a_bad_frame_does_not_close_the_route(server, requests):
    with Client(server.grpc_url, shrink=False) as client:
        with pytest.raises(InvalidInputError, match="pixels"):
            client.detect(np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)))
        assert_is_answer_to(1, client.detect(numbered_frame(1)))
    assert requests == [(BY_REFERENCE, 1)]


def test_a_system_without_memory_files_falls_back(server, requests, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(os, "memfd_create", refuse)
    with Client(server.grpc_url) as client:
        assert_is_answer_to(1, client.detect(numbered_frame(1)))
        assert_is_answer_to(2, client.submit([numbered_frame(2)]).result()[0])
    assert requests == [("detector", 1)] * 2
