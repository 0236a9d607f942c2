"""Cut and damaged files and downloads give the frames they have, and then the true cause."""

import contextlib
import dataclasses
import functools
import itertools
import time
from http.client import parse_headers
from socketserver import StreamRequestHandler

import av
import numpy as np
import pytest

from boxcar import InvalidInputError, Stream
from boxcar.sources import download
from support.answers import encode
from support.camera import listening
from support.video import RATE, find_nothing, numbered_video, video_frame, write_video

stream_of = functools.partial(Stream, find_nothing, batch_size=4)

NOISE = np.random.default_rng(0).integers(0, 256, (60, 48, 64, 3), np.uint8)
FORMS = {
    "index last.mp4": {},
    "index first.mp4": {"options": {"movflags": "faststart"}},
    "fragments.mp4": {"muxer": "mp4", "options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.ts": {},
    "a.mkv": {},
    "a.avi": {},
    "a.flv": {},
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {name: write_video(folder / name, NOISE, **form).read_bytes() for name, form in FORMS.items()}


def until_it_fails(source, cause):
    results = []
    with pytest.raises(InvalidInputError, match=cause):
        for result in stream_of(source):
            results.append(result)
    return results


@contextlib.contextmanager
def offered(content, name, *, framing="chunks", share=1.0, stall=False, seconds=0.0):
    """A URL that sends a share of the content, over some seconds, and then ends, is cut or stalls."""

    class Handler(StreamRequestHandler):
        def handle(self):
            self.rfile.readline(), parse_headers(self.rfile)
            header = {"chunks": "Transfer-Encoding: chunked", "length": f"Content-Length: {len(content)}"}
            sent = content[: round(len(content) * share)]
            with contextlib.suppress(OSError):
                self.wfile.write(f"HTTP/1.1 200 OK\r\n{header.get(framing, 'Server: test')}\r\n\r\n".encode())
                for piece in map(bytes, np.array_split(np.frombuffer(sent, np.uint8), 20)):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if framing == "chunks" else piece)
                    time.sleep(seconds / 20)
                if stall:
                    self.rfile.read()
                elif share == 1 and framing == "chunks":
                    self.wfile.write(b"0\r\n\r\n")

    with listening(Handler) as address:
        yield f"http://{address}/{name.replace(' ', '-')}"


@pytest.mark.parametrize("name", list(FORMS)[1:])
def test_half_a_video(videos, tmp_path, name):
    (path := tmp_path / name).write_bytes(videos[name])
    whole = [result.image for result in stream_of(path)]
    path.write_bytes(videos[name][: len(videos[name]) // 2])
    images = [result.image for result in until_it_fails(path, r"truncated or damaged; \d+ .*could be read")]
    assert 25 <= len(images) <= 31
    assert np.array_equal(images[:22], whole[:22])


def test_a_video_cut_before_its_index(videos, tmp_path):
    (path := tmp_path / "cut.mp4").write_bytes(videos["index last.mp4"][:9000])
    assert not until_it_fails(path, r"cut\.mp4: .*cut off before its index")


def test_a_hole_anywhere_in_an_mpeg_ts_file(tmp_path):
    whole = numbered_video(path := tmp_path / "a.ts", 100).read_bytes()
    random = np.random.default_rng(0)
    for start, length in zip(random.integers(15, 150, 16) * 188, np.arange(10, 26) * 188, strict=True):
        path.write_bytes(whole[:start] + bytes(int(length)) + whole[start + length :])
        assert until_it_fails(path, "truncated or damaged")


def test_a_recording_that_starts_between_keyframes_is_whole(tmp_path):
    path = write_video(tmp_path / "a.ts", [NOISE[0]] * 30, muxer="mpegts")
    with av.open(path) as container:
        fourth = list(container.demux())[3]
    assert not fourth.is_keyframe
    path.write_bytes(path.read_bytes()[fourth.pos :])
    assert len(list(stream_of(path))) == 20


@pytest.mark.parametrize("framing", ["chunks", "length", "closing"])
@pytest.mark.parametrize("name", list(FORMS)[:5])
def test_a_finite_download_gives_every_frame_once(videos, name, framing):
    with offered(videos[name], name, framing=framing) as url:
        assert [result.frame for result in itertools.islice(stream_of(url), 99)] == list(range(60))


def test_a_download_as_slow_as_a_camera_ends_too(videos):
    with offered(videos["a.ts"], "export", framing="closing", seconds=60 / RATE) as url:
        stream = stream_of(url)
        frames = [result.frame for result in itertools.islice(stream, 99)]
    assert frames[-1] == 59 and stream.stats[url].read == 60


@pytest.mark.parametrize("framing", ["chunks", "length"])
@pytest.mark.parametrize("name", ["index first.mp4", "fragments.mp4", "a.ts"])
def test_a_download_that_is_cut(videos, name, framing):
    with offered(videos[name], name, framing=framing, share=0.5) as url:
        assert 25 <= len(until_it_fails(url, "the download was cut")) <= 31


def test_a_download_that_is_cut_before_its_index(videos):
    with offered(videos["index last.mp4"], "a.mp4", framing="length", share=0.5) as url:
        assert not until_it_fails(url, "the download was cut")


@pytest.mark.parametrize(("name", "framing"), [("index first.mp4", "length"), ("a.ts", "chunks")])
def test_a_download_that_stalls(videos, short_silences, name, framing):
    with offered(videos[name], name, framing=framing, share=0.7, stall=True) as url:
        assert 37 <= len(until_it_fails(url, "the download stalled")) <= 43


@pytest.mark.parametrize(
    ("manner", "allowance", "cause"),
    [
        ({"seconds": 10}, {"deadline_s": 0.7}, "did not finish in 0.7 s"),
        ({"share": 0.5, "framing": "length"}, {}, "the download was cut after"),
        ({}, {"max_bytes": 100}, "over the limit of 100 bytes"),
        ({"framing": "length"}, {"max_bytes": 100}, "over the limit of 100 bytes"),
    ],
)
def test_a_picture_s_download_is_bounded(monkeypatch, manner, allowance, cause):
    monkeypatch.setattr(download, "PICTURE", dataclasses.replace(download.PICTURE, **allowance))
    with offered(encode(video_frame(1)), "a.png?token=hunter2", **manner) as url:
        assert not until_it_fails(url, rf"token=\*\*\*: .*{cause}")
