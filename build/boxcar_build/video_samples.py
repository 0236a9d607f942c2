"""Frames from all through a video file, in a time that does not grow with its length."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from boxcar import InvalidInputError
from boxcar.sources.video import Video

_LONGEST_WALK = 3000
"""Frames. A video with more is not decoded from end to end, but at some of its key frames."""

Frames = Iterator[tuple[str, NDArray[np.uint8]]]
"""Each with its place in the video."""


def video_samples(path: Path, most: int) -> Frames:
    try:
        with contextlib.closing(_Recording(path, on_skip=lambda: None)) as video:
            frames = video.spread(most)
            if (first := next(frames, None)) is None:
                raise InvalidInputError("the video is empty or cut short")
            yield first
            yield from frames
    except av.FFmpegError as error:
        raise InvalidInputError(f"not a picture or a video that can be read ({error.strerror})") from error


class _Recording(Video):
    def spread(self, most: int) -> Frames:
        duration_s = (self._container.duration or 0) / av.time_base
        total = self.total_frames or round(duration_s * self.frame_rate)
        if total > _LONGEST_WALK and duration_s:
            return self._jump(duration_s, most)
        return self._walk(math.ceil(total / most) or round(self.frame_rate) or 1, most)

    def _walk(self, step: int, most: int) -> Frames:
        for index, (_, convert) in enumerate(self.frames()):
            if index == step * most:
                return
            if index % step == step // 2:
                yield f"frame {index}", convert()
        if problem := self.shortfall():
            raise InvalidInputError(problem)

    def _jump(self, duration_s: float, most: int) -> Frames:
        for time_s in (np.arange(most) + 0.5) * duration_s / most:
            self._container.seek((self._container.start_time or 0) + int(time_s * av.time_base))
            for _, pixels in itertools.islice(self, 1):
                yield f"near {time_s:.0f} s", pixels
        self._container.seek((self._container.start_time or 0) + int(duration_s * av.time_base))
        deque(self.packets, maxlen=0)
        if self.packets.ended_early():
            raise InvalidInputError("the video is truncated or damaged")
