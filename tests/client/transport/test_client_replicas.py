import contextlib
import os
import signal
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest

from boxcar import Client
from boxcar.transport import roster
from boxcar_build import build, serve
from support.answers import assert_is_answer_to, numbered_frame
from support.operating import counted, regions_of
from support.toy import write_toy_model

NO_HELP_FROM_THE_STREAM = {"outage_s": 0}


@pytest.fixture(scope="module")
def repository(toy_model, tmp_path_factory):
    build(toy_model, folder := tmp_path_factory.mktemp("replicas") / "models", topology="fused")
    return folder


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda repository, **options: stack.enter_context(serve(repository, **options))


def ports_of(server):
    return {"grpc_port": urlsplit(server.grpc_url).port, "http_port": urlsplit(server.http_url).port}


def frames_served(server):
    return sum(
        counted(server, "nv_inference_count", model) for model in ("detector", "detector_by_reference")
    )


def wait_until_shared(client, servers, shares):
    """Triton counts a request just after it answers, and a client finds a new replica a little late."""
    for _ in range(50):
        before = list(map(frames_served, servers))
        client.detect_batch([numbered_frame(0)] * sum(shares))
        time.sleep(0.05)
        if [frames_served(server) - count for server, count in zip(servers, before, strict=True)] == shares:
            return
    pytest.fail(f"the load never came to be shared {shares}")


def test_three_replicas_share_the_load_and_two_are_lost_mid_stream(repository, start):
    killed, drained, survivor = servers = [start(repository) for _ in range(3)]
    draining = threading.Thread(target=drained.stop, kwargs={"drain_s": 5})

    def frames():
        number = 0
        while number < 600 or draining.is_alive():
            yield numbered_frame(number)
            number += 1
        sent.append(number)

    sent, received = [], []
    with Client([server.grpc_url for server in servers]) as client:
        wait_until_shared(client, servers, [80, 80, 80])
        for result in client.stream(frames(), batch_size=4, **NO_HELP_FROM_THE_STREAM):
            assert_is_answer_to(result.frame, result.detections)
            received.append(result.frame)
            if result.frame == 150:
                os.killpg(killed.pid, signal.SIGKILL)
            if result.frame == 300:
                draining.start()
    assert received == list(range(sent[0]))
    assert regions_of(survivor) == []


def test_every_address_of_a_name_is_used_as_the_name_changes(repository, start, monkeypatch):
    first = start(repository)
    second = start(repository, host="127.0.0.2", **ports_of(first))
    records, look_up = ["127.0.0.1"], socket.getaddrinfo

    def dns(host, *rest, **named):
        return [
            found
            for ip in (records if host == "pods.test" else [host])
            for found in look_up(ip, *rest, **named)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", dns)
    monkeypatch.setattr(roster, "SURVEY_EVERY_S", 0.05)
    with Client(first.grpc_url.replace("127.0.0.1", "pods.test")) as client:
        wait_until_shared(client, [first, second], [16, 0])
        records.append("127.0.0.2")
        wait_until_shared(client, [first, second], [8, 8])
        records.remove("127.0.0.1")
        wait_until_shared(client, [first, second], [0, 16])


def test_a_restart_mid_stream_loses_no_frame(repository, start):
    server = start(repository)
    with Client(server.grpc_url, transport="shm") as grpc, Client(server.http_url, transport="shm") as http:
        streams = [
            client.stream(map(numbered_frame, range(300)), **NO_HELP_FROM_THE_STREAM)
            for client in (grpc, http)
        ]
        for number, results in enumerate(zip(*streams, strict=True)):
            for result in results:
                assert result.frame == number
                assert_is_answer_to(number, result.detections)
            if number == 50:
                server.stop()
                server = start(repository, **ports_of(server))
        assert number == 299
        assert frames_served(server) > 0
    assert regions_of(server) == []


def test_a_replacement_with_another_size_and_labels_is_noticed_by_idle_clients(repository, start, tmp_path):
    labels = ("rot", "grün", "blau")
    model = write_toy_model(tmp_path / "new.onnx", size=128, labels=labels)
    build(model, tmp_path / "new", topology="fused", limits={"max_batch": 2})
    frame = numbered_frame(1, scale=4)
    old = start(repository)
    calls = [
        lambda client: client.detect(frame),
        lambda client: client.detect(frame, classes="grün"),
        lambda client: client.detect_batch([frame] * 8)[-1],
    ]
    with contextlib.ExitStack() as stack:
        clients = [
            (stack.enter_context(Client(url, transport=transport)), call)
            for url in (old.grpc_url, old.http_url)
            for transport in ("auto", "raw")
            for call in calls
        ]
        for client, _ in clients:
            assert_is_answer_to(1, client.detect(frame), scale=4)
        old.stop()
        new = start(tmp_path / "new", **ports_of(old))
        expected = stack.enter_context(Client(new.grpc_url, shrink=False)).detect(frame)
        assert list(expected.labels) == ["grün"] * 4
        for client, call in clients:
            found = call(client)
            assert list(found.labels) == ["grün"] * 4
            assert found.boxes_xyxy == pytest.approx(expected.boxes_xyxy)
            assert client.info.labels == labels
