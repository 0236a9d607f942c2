"""Files, URLs and cameras, as far as their decoded frames."""

import contextlib
import functools
import itertools
import socket
import sys
import threading
import time
import traceback
from fractions import Fraction
from http.client import parse_headers
from http.server import SimpleHTTPRequestHandler
from socketserver import StreamRequestHandler
from types import ModuleType

import av
import numpy as np
import pytest
from PIL import Image

from boxcar import InvalidInputError, Stream
from boxcar.sources.backlog import Backlog
from boxcar.sources.video import Video
from support.camera import camera, listening, paced, play_http, play_rtsp
from support.operating import wait_until
from support.video import RATE, find_nothing, numbered_video, video_frame, write_video

stream_of = functools.partial(Stream, find_nothing, batch_size=4)


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv", "h264"])
def test_a_whole_file_gives_every_frame_and_no_warning(tmp_path, caplog, suffix):
    results = list(stream_of(numbered_video(tmp_path / f"12:30 whole.{suffix}", 30)))
    assert [result.frame for result in results] == list(range(30))
    assert [result.time_s for result in results] == pytest.approx(np.arange(30) / RATE, abs=1e-3)
    for result in results:
        assert np.abs(result.image.astype(int) - video_frame(result.frame)).mean() < 1
    assert not caplog.records


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mpg", "mpeg2video"),
        ("vob", "mpeg2video"),
        ("m2ts", "libx264"),
        ("wmv", "wmv2"),
        ("webm", "libvpx"),
        ("avi", "mpeg4"),
        ("mov", "libx264"),
        ("flv", "flv"),
    ],
)
def test_a_whole_file_with_sound_that_outlasts_it_is_not_called_damaged(tmp_path, suffix, codec):
    with av.open(path := tmp_path / f"a.{suffix}", "w") as container:
        video = container.add_stream(codec, RATE, width=64, height=48)
        sound = container.add_stream(container.default_audio_codec, 44100 if suffix == "flv" else 48000)
        sound.bit_rate = 128_000
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 3 * sound.rate), "f4"), "fltp", "stereo")
        silence.sample_rate, silence.pts = sound.rate, 0
        for number, pixels in enumerate(noise(30)):
            (frame := av.VideoFrame.from_ndarray(pixels, "rgb24")).pts = number
            container.mux(video.encode(frame))
        container.mux([*video.encode(None), *sound.encode(silence), *sound.encode(None)])
    assert len(list(stream_of(path))) == 30


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(2), 128), (Fraction(3, 4), 48)])
def test_non_square_pixels_are_stretched_as_a_player_does(tmp_path, aspect, width):
    shown = np.zeros((64, width, 3), np.uint8)
    shown[16:32, 24:40, 0] = 255
    stored = np.asarray(Image.fromarray(shown).resize((64, 64)))
    (result,) = stream_of(write_video(tmp_path / "a.mp4", [stored], pixel_aspect=aspect, rotation=90))
    assert np.abs(result.image.astype(int) - np.rot90(shown)).mean() < 2


@pytest.mark.parametrize("turns", range(4))
def test_a_mirrored_video_comes_out_as_a_player_shows_it(tmp_path, turns):
    stored = video_frame(10)[:96]
    (result,) = stream_of(write_video(tmp_path / "selfie.mp4", [stored], rotation=90 * turns, mirrored=True))
    assert np.abs(result.image.astype(int) - np.rot90(stored, turns)[:, ::-1]).mean() < 1


def test_more_videos_than_are_open_at_once(tmp_path):
    results = list(stream_of([numbered_video(tmp_path / "a.mp4", 3)] * 20))
    assert len({(result.source, result.frame) for result in results}) == len(results) == 60


def test_files_over_http_end_and_drop_nothing(tmp_path):
    numbered_video(tmp_path / "a.mp4", 40, options={"movflags": "faststart"})
    Image.fromarray(video_frame(5)).save(tmp_path / "b.png")
    with listening(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as address:
        assert [result.frame for result in stream_of(f"http://{address}/a.mp4")] == list(range(40))
        (picture,) = stream_of(f"http://{address}/b.png")
        assert np.array_equal(picture.image, video_frame(5))
        with pytest.raises(InvalidInputError, match="404") as refusal:
            list(stream_of(f"http://admin:hunter2@{address}/live"))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value.with_traceback(None)))


@pytest.mark.parametrize("muxer", ["rtsp", "flv", "mpegts", "ismv"])
def test_a_live_stream_is_cut_and_resumes(caplog, muxer):
    with camera(muxer) as live, stream_of(live.url) as stream:
        (stats,) = stream.stats.values()
        results = list(itertools.islice(stream, 5))
        live.on.clear()
        wait_until(lambda: stats.state == "reconnecting")
        read_before = stats.read
        live.on.set()
        while results[-1].frame < read_before + 5:
            results.append(next(stream))
    assert stats.live
    assert stats.reconnects == 1
    assert all(np.diff([result.frame for result in results]) > 0)
    assert all(np.diff([result.time_s for result in results]) > 0)
    assert "reconnecting" in caplog.text
    assert "hunter2" not in caplog.text + results[0].source


def test_a_decoder_that_fell_behind_skips_to_a_recent_keyframe():
    skipped = []
    with camera() as live, contextlib.closing(Video(live.url, on_skip=lambda: skipped.append(1))) as video:
        frames = iter(video)
        seen = list(itertools.islice(frames, 3))
        time.sleep(1.6)
        seen.append(next(frames))
    assert skipped
    time_s, pixels = seen[-1]
    number = len(seen) - 1 + len(skipped)
    assert time_s == pytest.approx(number / RATE)
    assert np.abs(pixels.astype(int) - video_frame(number)).mean() < 1


def test_a_camera_whose_clock_runs_slow_is_not_taken_for_a_backlog():
    backlog = Backlog(25)
    for number in range(500):  # stamped as 25 frames a second, and sent at 10
        assert not backlog.skips(stamp_s=number / 25, is_keyframe=False, busy_s=0.06, idle_s=0.04)


def test_dead_and_silent_cameras_stall_no_other_source(tmp_path):
    with socket.socket() as dead, socket.create_server(("127.0.0.1", 0)) as silent:
        dead.bind(("127.0.0.1", 0))
        sources = {
            name: f"rtsp://127.0.0.1:{end.getsockname()[1]}/1"
            for name, end in [("dead", dead), ("silent", silent)]
        }
        with stream_of({**sources, "file": numbered_video(tmp_path / "a.mp4", 30)}) as stream:
            assert [next(stream).frame for _ in range(30)] == list(range(30))
            wait_until(lambda: stream.stats["dead"].state == "reconnecting")
            threading.Timer(0.05, stream.close).start()
            assert list(stream) == []


@pytest.mark.parametrize(("status", "state"), [(404, "reconnecting"), (401, "failed")])
def test_a_relay_without_its_camera_is_waited_for_but_not_a_wrong_password(status, state):
    class Relay(StreamRequestHandler):
        def handle(self):
            for _ in self.rfile:
                sequence = parse_headers(self.rfile)["CSeq"]
                self.wfile.write(f"RTSP/1.0 {status} No\r\nCSeq: {sequence}\r\n\r\n".encode())

    with listening(Relay) as address, stream_of({"door": f"rtsp://{address}/door"}) as stream:
        wait_until(lambda: stream.stats["door"].state == state)
        assert str(status) in stream.stats["door"].problem


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize("fault", ["hangs", "hangs up"])
def test_a_camera_that_fails_at_the_start_is_tried_again(short_silences, scheme, fault):
    connections = itertools.count()

    class Camera(StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError, av.FFmpegError):
                if next(connections) == 0:
                    self.rfile.read() if fault == "hangs" else self.rfile.readline()
                else:
                    play_rtsp(self, paced()) if scheme == "rtsp" else play_http(self, paced(), "flv")

    with listening(Camera) as address, stream_of(f"{scheme}://{address}/live") as stream:
        assert next(stream).image.shape == (128, 128, 3)


@pytest.mark.parametrize("source", [987, "file:///no/such/camera", "rtps://127.0.0.1/typo"])
def test_what_can_never_come_up_is_an_error(source):
    with pytest.raises(InvalidInputError, match="cannot be opened"):
        list(stream_of(source))


def test_a_video_opens_while_another_thread_is_importing_opencv(tmp_path, monkeypatch):
    video = numbered_video(tmp_path / "door.mp4", 3)
    monkeypatch.setitem(sys.modules, "cv2", ModuleType("cv2"))  # as its loader leaves it for a moment
    assert len(list(stream_of(video))) == 3
