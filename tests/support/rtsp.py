"""MediaMTX on loopback, with only RTSP switched on, and a camera that publishes to it."""

import contextlib
import itertools
import json
import socket
import subprocess
import threading
import time

import av

from support.coded import CODERS, moving_patch
from support.commands import tool
from support.manifests import free_ports
from support.operating import wait_until
from support.video import RATE

PASSWORD = "hunter2"
KEYFRAME_EVERY = 12


def _free_udp_pair():
    """RTP takes an even port, and RTCP the next."""
    while True:
        port = free_ports(1)[0] & ~1
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for each in (port, port + 1):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", each))
            return port, port + 1


class MediaServer:
    def __init__(self, folder, transport):
        (self._port,), (rtp, rtcp) = free_ports(1), _free_udp_pair()
        self.transport, self._config = transport, folder / "mediamtx.yml"
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self._port}/door"
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False),
            "rtspTransports": [transport],
            "rtspAddress": f"127.0.0.1:{self._port}",
            "rtpAddress": f"127.0.0.1:{rtp}",
            "rtcpAddress": f"127.0.0.1:{rtcp}",
            "authInternalUsers": [{"user": "admin", "pass": PASSWORD, "permissions": rights}],
            "readTimeout": "60s",
            "logLevel": "error",
            "paths": {"door": {}},
        }
        self._config.write_text(json.dumps(settings))

    def __enter__(self):
        self._process = subprocess.Popen([tool("mediamtx"), self._config], cwd=self._config.parent)
        wait_until(self._listens, 30)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@contextlib.contextmanager
def publishing(server, codec="h264"):
    """Yield an event. While it is clear the camera stays connected, and sends nothing."""
    speaking, started, stopped = threading.Event(), threading.Event(), threading.Event()
    encoder, key = CODERS[codec]
    settings = f"keyint={KEYFRAME_EVERY}:scenecut=0" + ":log-level=none:pools=1" * (codec == "hevc")

    def publish():
        with av.open(server.url, "w", "rtsp", {"rtsp_transport": server.transport}, timeout=10) as container:
            stream = container.add_stream(encoder, RATE, {"tune": "zerolatency", "crf": "12", key: settings})
            stream.height, stream.width = moving_patch(0).shape[:2]
            for number in itertools.takewhile(lambda _: not stopped.is_set(), itertools.count()):
                speaking.wait()
                container.mux(stream.encode(av.VideoFrame.from_ndarray(moving_patch(number).copy(), "rgb24")))
                if number == KEYFRAME_EVERY // 2:
                    started.set()
                time.sleep(1 / RATE)

    def publish_until_cut():
        with contextlib.suppress(av.FFmpegError):
            publish()

    speaking.set()
    (thread := threading.Thread(target=publish_until_cut, daemon=True)).start()
    try:
        assert started.wait(30)
        yield speaking
    finally:
        stopped.set()
        speaking.set()
        thread.join(15)
