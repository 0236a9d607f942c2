"""H.264 and H.265 in many forms, and calls to the packet route without the client's stream."""

import contextlib
import itertools
import os
import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import av

from boxcar import Client
from boxcar.contract.packets import Coding, Packet, Parcel, Shipment
from boxcar.transport.options import Question
from support.camera import listening
from support.toy import toy_frame
from support.video import LIVE_CODING, RATE, mux_frames

SCALE = 3
"""Smaller H.265 frames would not reach a GPU's decoders."""
CODERS = {"h264": ("libx264", "x264-params"), "hevc": ("libx265", "x265-params")}


def moving_patch(number, class_id=0, scale=SCALE):
    """Off centre and not square, so that a turn or a flip shows. The patch's cell tells the number."""
    return toy_frame((*divmod(number % 48, 6), class_id, 0.9), scale=scale)[:, : 48 * scale]


def encode(target, frames, *, codec="h264", settings="keyint=12", muxer=None, turn=None, **context):
    """`settings` are x264's or x265's own, and `context` those of FFmpeg's encoder."""
    encoder, key = CODERS[codec]
    quiet = ":log-level=none:pools=1" * (codec == "hevc")
    with av.open(target, "w", muxer) as container:
        options = {"crf": "12", key: f"scenecut=0:b-adapt=0:{settings}{quiet}"}
        stream = container.add_stream(encoder, RATE, options)
        for name, value in context.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        mux_frames(container, stream, frames)
    return target


def patches(path, count, class_id=0, **options):
    return encode(path, (moving_patch(number, class_id) for number in range(count)), **options)


def remux(source, target, change=lambda number, packet: packet):
    """`change` may alter a packet, or return None to leave it out."""
    with av.open(source) as read, av.open(target, "w") as written:
        stream = written.add_stream_from_template(read.streams.video[0])
        for number, packet in enumerate(each for each in read.demux(video=0) if each.size):
            if (packet := change(number, packet)) is not None:
                packet.stream = stream
                written.mux(packet)
    return target


def live_packets(count, class_id=0, scale=SCALE, keyint=10):
    """Annex B, with no B-frames."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = moving_patch(0, scale=scale).shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, RATE)
    encoder.options = {"tune": "zerolatency", "crf": "12", "x264-params": f"keyint={keyint}:scenecut=0"}
    frames = (
        av.VideoFrame.from_ndarray(moving_patch(n, class_id, scale).copy(), "rgb24") for n in range(count)
    )
    return [bytes(packet) for frame in frames for packet in encoder.encode(frame)]


@contextlib.contextmanager
def looping_cameras(*, pixels=False):
    """Yield a URL under which `/CLASS` is a live camera. With `pixels`, its codec is Motion JPEG."""
    stopped = threading.Event()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path[1:].isdigit():
                self.send_error(404)
                return
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            target, muxer = SimpleNamespace(write=self.wfile.write), "nut" if pixels else "flv"
            with (
                contextlib.suppress(OSError, av.FFmpegError),
                av.open(target, "w", muxer, {"flush_packets": "1"}) as out,
            ):
                stream = (
                    out.add_stream("mjpeg", RATE) if pixels else out.add_stream("libx264", RATE, LIVE_CODING)
                )
                stream.height, stream.width = moving_patch(0).shape[:2]
                stream.pix_fmt = "yuvj420p" if pixels else "yuv420p"
                for number in itertools.takewhile(lambda _: not stopped.wait(1 / RATE), itertools.count()):
                    frame = moving_patch(number, int(self.path[1:])).copy()
                    out.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

        def log_message(self, *_):
            pass

    with listening(Camera) as address:
        try:
            yield f"http://{address}"
        finally:
            stopped.set()


def patch_seen(detections):
    """The number and class that `moving_patch` was given."""
    column, row = (detections.boxes_xyxy[0].reshape(2, 2).mean(axis=0) // (8 * SCALE)).astype(int)
    return row * 6 + column, int(detections.class_ids[0])


class Caller:
    """Sends parcels as they are given."""

    def __init__(self, client):
        self._replica, info = client._roster.next_live(time.monotonic() + 60)
        self._question, self._positions = Question.of({}, info), itertools.count()

    def parcel(self, packets, token=None, sequence=0, **more):
        wanted = [Packet(data, next(self._positions), True) for data in packets]
        return Parcel(token or os.urandom(16), sequence, Coding(False, 2, 0), wanted, **more)

    def send(self, *parcels, token=None, process=0):
        shipment = Shipment(token or os.urandom(16), parcels)
        return self._replica.ship(process, shipment, self._question, time.monotonic() + 120)

    def decoders(self):
        return sum(self.send(process=each)[0].decoders for each in range(self.send()[0].processes))


@contextlib.contextmanager
def calling(server):
    with Client(server.grpc_url) as client:
        yield Caller(client)
