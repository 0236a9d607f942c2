"""Streams through real Triton."""

import asyncio
import contextlib
import itertools
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from boxcar import AsyncClient, Client, InvalidInputError
from boxcar_build import build, serve
from support.camera import camera
from support.operating import wait_until
from support.toy import toy_frame
from support.video import number_seen, numbered_video, video_frame, write_video


@pytest.fixture(scope="module")
def client(toy_server):
    with Client(toy_server.grpc_url) as client:
        yield client


def test_each_frame_of_several_sources_comes_once_in_order_and_equals_its_result_alone(client, tmp_path):
    Image.fromarray(video_frame(0, 2)).save(tmp_path / "still.png")
    sources = {
        "red": numbered_video(tmp_path / "red.mp4", 40, 0),
        "green": numbered_video(tmp_path / "green.mkv", 25, 1),
        "sizes": (toy_frame((*divmod(number, 8), 2, 0.9), scale=1 + number % 3) for number in range(30)),
        "still": tmp_path / "still.png",
    }
    results = list(client.stream(sources))
    for name, count in {"red": 40, "green": 25, "sizes": 30, "still": 1}.items():
        assert [result.frame for result in results if result.source == name] == list(range(count))
    for result in results:
        ours, alone = result.detections, client.detect(result.image)
        assert ours.labels.tolist() == alone.labels.tolist() != []
        assert ours.boxes_xyxy == pytest.approx(alone.boxes_xyxy, abs=1e-3)
        assert ours.scores == pytest.approx(alone.scores, abs=1e-3)
        assert ours.rles() == alone.rles()


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_phone_video_comes_out_upright(client, tmp_path, turns):
    upright = toy_frame((1, 2, 0, 1.0))[:, :48]
    path = write_video(tmp_path / "phone.MOV", [np.rot90(upright, -turns)] * 2, rotation=90 * turns)
    result, _ = client.stream(path)
    assert np.abs(result.image.astype(int) - upright).mean() < 1
    assert result.detections.boxes_xyxy[0] == pytest.approx(client.detect(upright).boxes_xyxy[0], abs=0.5)


def test_a_bad_picture_costs_only_itself(client, tmp_path, caplog):
    for number in range(12):
        Image.fromarray(video_frame(number)).save(tmp_path / f"{number}.png")
    (tmp_path / "5.png").write_bytes((tmp_path / "5.png").read_bytes()[:90])
    seen = []
    with pytest.raises(InvalidInputError, match=r"1 of 12 sources failed\. \S+5\.png: .*truncated"):
        seen.extend(number_seen(result.detections) for result in client.stream(tmp_path))
    assert seen == [number for number in range(12) if number != 5]
    assert caplog.text.count("5.png") == 1


def test_a_camera_that_was_off_at_first_is_picked_up(client):
    with camera() as live:
        live.on.clear()
        with client.stream({"door": live.url}) as stream:
            wait_until(lambda: stream.stats["door"].state == "reconnecting")
            live.on.set()
            for result in itertools.islice(stream, 5):
                assert number_seen(result.detections) == result.frame % 64


def test_the_server_is_restarted_mid_file_and_no_frame_is_lost(toy_model, tmp_path):
    video = numbered_video(tmp_path / "long.mp4", 64)
    build(toy_model, tmp_path / "repository", topology="fused")
    with contextlib.ExitStack() as first_life, contextlib.ExitStack() as stack:
        first = first_life.enter_context(serve(tmp_path / "repository"))
        client = stack.enter_context(Client(first.grpc_url, timeout_s=1))
        stream = client.stream(video, batch_size=2)
        results = list(itertools.islice(stream, 10))
        first_life.close()
        assert stream.stats[str(video)].read < 64
        with serve(tmp_path / "repository", grpc_port=urlsplit(first.grpc_url).port):
            results += stream
    assert [(result.frame, number_seen(result.detections)) for result in results] == [
        (n, n) for n in range(64)
    ]


def test_async_client_streams(toy_server, tmp_path):
    async def numbers():
        async with AsyncClient(toy_server.grpc_url) as client:
            stream = client.stream(numbered_video(tmp_path / "a.mp4", 20))
            return [number_seen(result.detections) async for result in stream]

    assert asyncio.run(numbers()) == list(range(20))
