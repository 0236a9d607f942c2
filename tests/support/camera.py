"""Live cameras on loopback that show numbered frames, over HTTP or RTSP."""

import contextlib
import itertools
import re
import struct
import threading
import time
from fractions import Fraction
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

import av

from support.video import LIVE_CODING, RATE, video_frame, write_video

SDP = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


@contextlib.contextmanager
def listening(handler):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def paced(while_=lambda: True):
    for number in itertools.takewhile(lambda _: while_(), itertools.count()):
        yield video_frame(number)
        time.sleep(1 / RATE)


@contextlib.contextmanager
def camera(muxer="flv"):
    """While `on` is clear, it cuts its connections and refuses new ones. Its URL holds a password."""
    on = threading.Event()

    def frames():
        yield from paced(on.is_set)
        raise ConnectionAbortedError

    class Handler(StreamRequestHandler):
        def handle(self):
            if on.is_set():
                with contextlib.suppress(OSError, av.FFmpegError):
                    play_rtsp(self, frames()) if muxer == "rtsp" else play_http(self, frames(), muxer)

    on.set()
    with listening(Handler) as address:
        try:
            scheme = "rtsp" if muxer == "rtsp" else "http"
            yield SimpleNamespace(url=f"{scheme}://admin:hunter2@{address}/live", on=on)
        finally:
            on.clear()


def play_http(peer, frames, muxer):
    peer.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    write_video(SimpleNamespace(write=peer.wfile.write), frames, muxer=muxer, options={"flush_packets": "1"})


def play_rtsp(peer, frames):
    """RTP inside the TCP connection, with one H.264 unit a packet."""
    for request in peer.rfile:
        body = SDP if request.startswith(b"DESCRIBE") else ""
        reply = ["RTSP/1.0 200 OK", f"CSeq: {parse_headers(peer.rfile)['CSeq']}", "Session: 1"]
        reply += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1", f"Content-Length: {len(body)}", "", body]
        peer.wfile.write("\r\n".join(reply).encode())
        if request.startswith(b"PLAY"):
            break
    encoder, sequence = av.CodecContext.create("libx264", "w"), itertools.count()
    encoder.height, encoder.width = video_frame(0).shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.options = "yuv420p", Fraction(1, RATE), dict(LIVE_CODING)
    for number, pixels in enumerate(frames):
        (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))
        for unit in re.split(b"\0?\0\0\1", bytes(packet))[1:]:
            rtp = struct.pack(">BBHII", 0x80, 96, next(sequence), number * 90000 // RATE, 1) + unit
            peer.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
