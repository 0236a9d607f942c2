"""Live sources that travel as packets: real RTSP, many cameras, and servers that die."""

import collections
import itertools
import os
import signal
import time

import numpy as np
import psutil
import pytest

from boxcar import BoxcarError, Client, InvalidInputError, Line
from boxcar.sources.relay import relays
from boxcar_build import build, serve
from support.coded import calling, looping_cameras, patch_seen, patches
from support.graphs import write_fixed_head
from support.operating import counted, wait_until
from support.rtsp import KEYFRAME_EVERY, PASSWORD, MediaServer, publishing


def check_steady(results, class_id=0):
    """Each result shows the frame that its number says, and came as packets."""
    assert [result.frame for result in results] == sorted({result.frame for result in results})
    seen = [(result.frame, *patch_seen(result.detections)) for result in results]
    assert len({((shown - number) % 48, its_class) for number, shown, its_class in seen}) == 1
    assert seen[0][2] == class_id
    assert not any(isinstance(result._picture, np.ndarray) for result in results)


def until(stream, is_enough):
    """Return the results by source."""
    results = collections.defaultdict(list)
    for result in stream:
        results[result.source].append(result)
        if is_enough(results):
            return results
    raise AssertionError("the stream ended")


@pytest.mark.parametrize(("transport", "codec"), [("tcp", "h264"), ("udp", "hevc")])
def test_rtsp_is_joined_between_keyframes(client, tmp_path, transport, codec):
    with MediaServer(tmp_path, transport) as server, publishing(server, codec):
        with client.stream(server.url) as stream:
            results = list(itertools.islice(stream, 20))
        check_steady(results)
        assert (patch_seen(results[0].detections)[0] - results[0].frame) % KEYFRAME_EVERY == 0
        assert PASSWORD not in results[0].source
        assert patch_seen(client.detect(results[9].image)) == patch_seen(results[9].detections)
        with pytest.raises(InvalidInputError, match="401 Unauthorized"):
            list(client.stream(server.url.replace(PASSWORD, "wrong")))


@pytest.mark.usefixtures("short_silences")
def test_a_camera_comes_back_after_a_silence_and_after_a_restart(client, tmp_path):
    def resumed(stream, reconnects):
        earlier = until(stream, lambda _: stream.stats["door"].reconnects >= reconnects)["door"]
        later = list(itertools.islice(stream, 8))[4:]
        check_steady(later)
        assert later[0].time_s > earlier[0].time_s

    server = MediaServer(tmp_path, "tcp")
    with client.stream({"door": server.url}) as stream:
        with server, publishing(server) as speaking:
            next(stream)
            speaking.clear()
            wait_until(lambda: "silent" in (stream.stats["door"].problem or ""), 30)
            speaking.set()
            resumed(stream, 1)
        with server, publishing(server):
            resumed(stream, stream.stats["door"].reconnects + (stream.stats["door"].state != "reading"))


def test_a_slow_consumer_costs_inference_and_no_packet(client):
    with looping_cameras() as url, client.stream({"yard": f"{url}/1"}) as stream:
        results = [result for result in itertools.islice(stream, 12) if not time.sleep(0.2)]
        assert stream.stats["yard"].dropped > 12
    check_steady(results, 1)


def test_sources_that_come_and_go_leave_nothing_behind(toy_server, client):
    with (
        looping_cameras() as url,
        calling(toy_server) as caller,
        client.stream({"stays": f"{url}/0"}) as stream,
    ):
        next(stream)
        held = caller.decoders()
        for turn in range(3):
            names = [f"{turn}-{index}" for index in range(3)]
            for index, name in enumerate(names):
                stream.add(name, f"{url}/{index}")
            results = until(
                stream, lambda results, names=names: all(len(results[name]) > 2 for name in names)
            )
            for index, name in enumerate(names):
                check_steady(results[name], index)
                stream.remove(name)
        wait_until(lambda: caller.decoders() <= held, 10)
        assert list(stream.stats) == ["stays"]


@pytest.fixture
def relays_soon(monkeypatch):
    monkeypatch.setattr(relays, "FEWEST_CAMERAS", 3)
    monkeypatch.setattr(relays, "CAMERAS_A_RELAY", 3)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)


def relay_processes():
    return [child for child in psutil.Process().children() if "boxcar._relay" in " ".join(child.cmdline())]


@pytest.mark.usefixtures("relays_soon")
def test_many_cameras_are_read_in_further_processes(client, caplog):
    with looping_cameras() as url, looping_cameras(pixels=True) as mjpeg:
        sources = {
            **{f"{n}": f"{url}/{n % 3}" for n in range(4)},
            "mjpeg": f"{mjpeg}/2",
            "absent": f"{url}/absent",
        }
        lines = [Line("middle", (0, 96), (144, 96))]
        with client.stream(sources, lines=lines, score=0.5) as stream:
            results = until(stream, lambda got: all(len(got[name]) > 15 for name in (*"0123", "mjpeg")))
            assert len(relay_processes()) == 2
            for n in range(4):
                check_steady(results[f"{n}"], n % 3)
                last = results[f"{n}"][-1]
                assert patch_seen(client.detect(last.image)) == patch_seen(last.detections)
                assert last.detections.track_ids is not None
                assert stream.stats[f"{n}"].live
            assert isinstance(results["mjpeg"][0]._picture, np.ndarray)
            assert results["mjpeg"][0].detections.track_ids is not None
            assert (stream.stats["absent"].state, caplog.text.count("absent: ")) == ("failed", 1)
            for name in (*"0123", "mjpeg"):
                stream.remove(name)
            with pytest.raises(InvalidInputError, match=r"absent: .*404"):
                list(stream)
    wait_until(lambda: not relay_processes(), 10)


@pytest.mark.usefixtures("relays_soon")
def test_such_processes_start_sooner_to_encode_masks(client, monkeypatch):
    with looping_cameras() as url:
        with client.stream(f"{url}/0", rles=True, masks=False) as stream:
            assert next(stream).detections.box_masks is None
            assert not relay_processes()
        with client.stream(f"{url}/0", rles=True, track=True, score=0.5) as stream:
            results = [result.detections for result in itertools.islice(stream, 5)]
            assert len(relay_processes()) == 1
    expected = [found[:].rles() for found in results]
    assert all(expected) and not results[0][:0].rles()
    with monkeypatch.context() as patch:
        patch.delattr("boxcar.results.detections.paste")
        results[0].rles()[0].clear()
        assert [found.rles() for found in results] == expected
    wait_until(lambda: not relay_processes(), 10)


@pytest.mark.usefixtures("relays_soon")
def test_they_carry_on_after_a_swap_to_a_model_with_no_masks(toy_model, tmp_path):
    rows = np.zeros((1, 3 * (16**2 + 8**2 + 4**2), 7), np.float32)
    rows[0, 0] = 64, 64, 40, 20, 0.9, 0.1, 0.8
    other = write_fixed_head(tmp_path / "other.onnx", {"output0": rows}, size=128)
    build(toy_model, repository := tmp_path / "models")
    with (
        serve(repository, watch=True) as server,
        looping_cameras() as url,
        Client(server.grpc_url, transport="packets") as client,
        client.stream({"door": f"{url}/0"}, rles=True) as stream,
    ):
        assert next(stream).detections.rles() and relay_processes()
        build(other, repository, family="yolov5", labels=["cat", "dog"])
        found = next(result.detections for result in stream if result.detections.box_masks is None)
        assert list(found.labels) == ["dog"]
    wait_until(lambda: not relay_processes(), 10)


@pytest.mark.usefixtures("relays_soon")
def test_the_death_of_such_a_process_is_an_error(client):
    with looping_cameras() as url, client.stream([f"{url}/0"] * 3) as stream:
        next(stream)
        relay_processes()[0].kill()
        with pytest.raises(BoxcarError, match="3 of the cameras has died"):
            list(stream)


def test_when_a_replica_dies_files_lose_nothing_and_cameras_go_on(
    toy_server, toy_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("boxcar.sources.coded.outlet.FRAMES_AHEAD", 1)
    files = {
        "closed": patches(tmp_path / "closed.mp4", 400, settings="keyint=200"),
        "open": patches(
            tmp_path / "open.mp4", 400, 1, codec="hevc", settings="keyint=21:open-gop=1:bframes=4"
        ),
    }
    build(toy_model, tmp_path / "repository")
    with serve(tmp_path / "repository") as doomed, looping_cameras() as url:
        roster = [doomed.grpc_url, toy_server.grpc_url]
        cameras = {"a": f"{url}/2", "b": f"{url}/2"}
        files |= {f"{name} again": path for name, path in files.items()}
        sources = cameras | files
        with Client(roster, transport="packets") as client, client.stream(cameras) as stream:
            wait_until(lambda: all(stream.stats[name].read for name in cameras))
            for name, path in files.items():
                stream.add(name, path)
            results = until(stream, lambda got: all(got[name] for name in sources))
            wait_until(lambda: counted(doomed, "boxcar_decoded_packets_total"))
            assert any(stream.stats[name].read < 400 for name in files)
            os.kill(doomed.pid, signal.SIGKILL)
            rest = until(
                stream,
                lambda got: all(
                    len(got[name]) > 20 if name in "ab" else stream.stats[name].finished for name in sources
                ),
            )
    for name in sources:
        check_steady(whole := results[name] + rest[name], 2 if name in "ab" else int("open" in name))
        if name not in "ab":
            assert [result.frame for result in whole] == list(range(400))
