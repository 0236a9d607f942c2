"""Live H.264 cameras on loopback, made from the sample videos, as HTTP-FLV."""

import contextlib
import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace

import av

RATE = 30
LOOP_FRAMES = 60
"""Each camera repeats this many frames, the first of them a keyframe."""
CLIPS = (  # file, first frame (objects are in view from there), width, height, bits a second
    ("one-by-one-person-detection.mp4", 60, 1920, 1080, 4_000_000),
    ("car-detection.mp4", 60, 1280, 720, 2_000_000),
    ("one-by-one-person-detection.mp4", 220, 768, 432, 1_000_000),
    ("bottle-detection.mp4", 0, 640, 360, 700_000),
    ("car-detection.mp4", 180, 640, 480, 1_000_000),
)
"""Camera `n` shows clip `n % 5`, so one in five is 1080p."""


def first_frame_due(camera: int, epoch: float) -> float:
    """By `time.monotonic`. Cameras began at different moments, so frames and keyframes do not coincide."""
    return epoch - random.Random(camera).random() * LOOP_FRAMES / RATE


@contextlib.contextmanager
def cameras(videos: Path, longest_s: float) -> Iterator[str]:
    """The URL under which `/CAMERA/EPOCH` is a camera. They run in a process of their own."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(videos, longest_s, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.terminate()
        process.join()


def _serve(videos: Path, longest_s: float, parent: Connection) -> None:
    frames = round(longest_s * RATE) + LOOP_FRAMES
    with ThreadPoolExecutor(len(CLIPS)) as pool:
        feeds = list(pool.map(lambda clip: _feed(videos / clip[0], *clip[1:], frames), CLIPS))

    class Camera(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            _, camera, epoch = self.path.split("/")
            start = first_frame_due(int(camera), float(epoch))
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: video/x-flv\r\n\r\n")
                for number, chunk in enumerate(feeds[int(camera) % len(feeds)]):
                    time.sleep(max(0, start + number / RATE - time.monotonic()))
                    self.wfile.write(chunk)

    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), Camera)
    parent.send(server.server_port)
    server.serve_forever()


def _feed(video: Path, first: int, width: int, height: int, bit_rate: int, frames: int) -> list[bytes]:
    """The bytes to send for each frame. The clip is encoded once, and its packets repeat."""
    written: list[bytes] = []
    options = {"flush_packets": "1", "flvflags": "no_duration_filesize"}
    with (
        av.open(str(video)) as source,
        av.open(SimpleNamespace(write=written.append), "w", "flv", options) as flv,
    ):
        stream = flv.add_stream("libx264", RATE, {"preset": "veryfast", "bf": "0", "rc-lookahead": "0"})
        stream.width, stream.height, stream.bit_rate, stream.thread_type = width, height, bit_rate, "AUTO"
        loop = []
        for number, frame in enumerate(itertools.islice(source.decode(video=0), first, first + LOOP_FRAMES)):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), 0
            loop += stream.encode(frame)
        loop += stream.encode(None)
        chunks = []
        for number, original in zip(range(frames), itertools.cycle(loop)):
            packet = av.Packet(bytes(original))
            packet.stream, packet.is_keyframe, packet.time_base = (
                stream,
                original.is_keyframe,
                Fraction(1, RATE),
            )
            packet.pts = packet.dts = number
            flv.mux(packet)
            chunks.append(b"".join(written))
            written.clear()
    return chunks
