"""Writing frames as a video."""

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from boxcar.sources.video import USUAL_FRAME_RATE
from boxcar_cli.tools.outputs import Outputs

TICKS_A_SECOND = 90_000
BT709 = 1
"""FFmpeg's number for that standard's matrix, primaries and transfer curve alike."""
FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}


class VideoFile:
    """What every browser plays: H.264 in 4:2:0 with even sides, in an MP4 with its index in front.

    It grows by whole fragments of a second, so a kill or a full disk leaves a file that plays. `close` turns
    it into a plain MP4. Frames keep their own times, so video with dropped frames runs at its true speed.
    """

    def __init__(
        self, outputs: Outputs, path: Path, size_hw: tuple[int, ...], frame_rate: float | None
    ) -> None:
        rate = Fraction(frame_rate or USUAL_FRAME_RATE).limit_denominator(1001)
        self._outputs, self._path, self._closing = outputs, path, contextlib.ExitStack()
        self._fragments = _Fragments(self._closing.enter_context(outputs.open(path)))
        self._container = av.open(self._fragments, "w", "mp4", FRAGMENTS)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "21"})
        self._stream.height, self._stream.width = (side + side % 2 for side in size_hw)
        self._stream.pix_fmt = "yuv420p"
        codec = self._stream.codec_context
        codec.time_base = Fraction(1, TICKS_A_SECOND)
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.max_b_frames = 0  # with uneven times they would give the file a wrong duration
        self._converter = VideoReformatter()
        self._tick = -1

    def add(self, pixels: NDArray[np.uint8], time_s: float) -> None:
        """A frame of another size, as after a camera's reconnection, is scaled to the first one's."""
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, format="rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts = self._tick = max(self._tick + 1, round(time_s * TICKS_A_SECOND))
        frame.time_base = Fraction(1, TICKS_A_SECOND)
        self._container.mux(self._stream.encode(frame))
        self._fragments.pass_on()

    def close(self) -> None:
        with self._closing:
            with self._container:
                self._container.mux(self._stream.encode(None))
            self._fragments.pass_on()
        if self._path.is_file() and not self._fragments.failed:
            self._index()

    def _index(self) -> None:
        """Players seek faster with one index. Without room for this copy, the fragments are as complete."""
        with (
            contextlib.suppress(OSError),
            self._outputs.rewriting(self._path) as draft,
            av.open(str(self._path.absolute())) as fragmented,
            av.open(str(draft), "w", "mp4", {"movflags": "+faststart"}) as plain,
        ):
            stream = plain.add_stream_from_template(fragmented.streams.video[0])
            for packet in fragmented.demux():
                if packet.size:
                    packet.stream = stream
                    plain.mux(packet)


class _Fragments:
    """Gathers the muxer's small writes, so that the file takes each fragment in one piece."""

    def __init__(self, file: BinaryIO) -> None:
        self.failed = False
        self._file, self._pending = file, bytearray()

    def write(self, data: bytes) -> int:
        self._pending += data
        return len(data)

    def pass_on(self) -> None:
        """Nothing follows a fragment that was lost, since the later ones would not decode."""
        piece, self._pending = self._pending, bytearray()
        if piece and not self.failed:
            self.failed = True
            self._file.write(piece)
            self.failed = False
