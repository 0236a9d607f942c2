"""Writing frames as a video."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from boxcar.sources.video import USUAL_FRAME_RATE

TICKS_A_SECOND = 90_000
BT709 = 1
"""FFmpeg's number for that standard's matrix, primaries and transfer curve alike."""


class VideoFile:
    """What every browser plays: H.264 in 4:2:0 with even sides, in an MP4 with its index in front.

    Frames keep their own times, so video with dropped frames still runs at its true speed.
    """

    def __init__(self, path: Path, size_hw: tuple[int, ...], frame_rate: float | None) -> None:
        rate = Fraction(frame_rate or USUAL_FRAME_RATE).limit_denominator(1001)
        self._container = av.open(str(path.absolute()), "w", options={"movflags": "+faststart"})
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

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
