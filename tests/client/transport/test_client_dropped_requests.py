"""A request that Triton's gRPC server fails to read is sent again."""

import itertools

import pytest

from boxcar import Client
from boxcar.transport.grpc_link import GrpcLink
from support.answers import numbered_frame
from support.coded import patch_seen, patches


@pytest.fixture
def garbled(monkeypatch):
    """Every third request reaches Triton cut short. The list holds those that did."""
    calls, cut, call = itertools.count(), [], GrpcLink._call

    def garbling(link, method, message, deadline):
        if isinstance(message, bytes) and next(calls) % 3 == 2:
            cut.append(message := message[:-1])
        return call(link, method, message, deadline)

    monkeypatch.setattr(GrpcLink, "_call", garbling)
    return cut


def test_frames(toy_server, garbled):
    with Client(toy_server.grpc_url, transport="raw") as client:
        assert [list(client.detect(numbered_frame(1)).labels) for _ in range(4)] == [["green"]] * 4
    assert garbled


def test_packets(toy_server, garbled, tmp_path):
    with Client(toy_server.grpc_url, transport="packets") as client:
        results = client.stream(patches(tmp_path / "clip.mp4", 40, settings="keyint=250"))
        assert [patch_seen(result.detections)[0] for result in results] == list(range(40))
    assert garbled
