"""JPEGs on a GPU's JPEG engines, with nothing of one batch showing in another.

Where a damaged file's data ends early, an engine stops without a word. The rest of the picture is then
whatever its buffer held: another caller's photo or, in a buffer that has just grown, any freed memory. Only
the engines can write to those buffers, so grey pictures with the same layouts go before each group of files.
"""

import io
from collections.abc import Sequence
from typing import Any

from PIL import Image

from boxcar_server.arrays import Array, cupy
from boxcar_server.runtime.memory import Block
from boxcar_server.steps.files import ImageFile
from boxcar_server.steps.jpeg.blanks import Layout, blank
from boxcar_server.steps.jpeg.nvjpeg import Session

_SMALLEST_BLOCK = 8 << 20
_GROUP_SIZES = 8, 4, 2, 1
"""Files that are decoded after one wipe. In too large a group, one would get another's buffer."""


class Engines:
    def __init__(self, stream: Any) -> None:
        self._stream, self._block = stream, Block(_SMALLEST_BLOCK)
        self._copied_out = cupy().cuda.Event(block=True, disable_timing=True)
        self._session = Session()
        for size in _GROUP_SIZES:
            self._group_size = size
            if self._leaves_no_trace():
                return
        self._session.close()
        raise RuntimeError("a damaged file could show parts of an earlier picture")

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Return (H, W, 3) frames as they are stored, and None for each file that is refused.

        The frames lie in memory that the next call writes to.
        """
        layouts = {
            at: layout
            for at, (data, header) in enumerate(files)
            # nvJPEG writes by its own idea of the size, and the limits were checked on Pillow's.
            if (layout := self._session.layout_of(data)) and layout[:2] == header.size
        }
        found = self._run([files[at].data for at in layouts], list(layouts.values())) if layouts else []
        frames = dict(zip(layouts, found, strict=True))
        return [frames.get(at) for at in range(len(files))]

    def _run(self, jpegs: Sequence[bytes], layouts: Sequence[Layout]) -> list[Array | None]:
        try:
            places = self._block.carve([3 * width * height for width, height, _ in layouts])
        except cupy().cuda.runtime.CUDARuntimeError:
            return [None] * len(jpegs)
        groups = (slice(at, at + self._group_size) for at in range(0, len(jpegs), self._group_size))
        return [frame for at in groups for frame in self._run_group(jpegs[at], layouts[at], places[at])]

    def _run_group(
        self, jpegs: Sequence[bytes], layouts: Sequence[Layout], places: Sequence[Any]
    ) -> list[Array | None]:
        worked = all(self._call(each, layouts, places) for each in (list(map(blank, layouts)), jpegs))
        return [
            cupy().ndarray((height, width, 3), "uint8", place) if worked else None
            for (width, height, _), place in zip(layouts, places, strict=True)
        ]

    def _call(self, jpegs: Sequence[bytes], layouts: Sequence[Layout], places: Sequence[Any]) -> bool:
        self._copied_out.synchronize()
        worked = self._session.decode(jpegs, layouts, places, self._stream)
        self._copied_out.record(self._stream)
        return worked

    def _leaves_no_trace(self) -> bool:
        """How nvJPEG uses its buffers is not documented, so each GPU has to show that the wiping works."""
        layout, count = Layout(64, 64, (2, 2)), self._group_size
        Image.new("RGB", layout[:2], "red").save(file := io.BytesIO(), "JPEG")
        red, cut = file.getvalue(), blank(layout, cut_short=True)
        for group in ([red] * count, [cut] * count, [*[red] * (count - 1), cut]):
            frames = self._run(group, [layout] * count)
            self._stream.synchronize()
            for jpeg, frame in zip(group, frames, strict=True):
                if jpeg is cut and frame is not None and len(set(frame[-1, -1].get())) > 1:
                    return False
        return True
