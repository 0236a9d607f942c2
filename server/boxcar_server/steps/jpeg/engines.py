"""JPEGs on a GPU's JPEG engines, with nothing of one batch left for the next.

Where a damaged file's data ends early, an engine stops without a word. The rest of the picture is then
whatever its buffer held before, which would be another caller's photo. Only the engines can write to those
buffers, so each group of files is followed by grey pictures with the same layouts.
"""

import contextlib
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
"""Files that are decoded between two wipes. In too large a group, one would get another's buffer."""


class Engines:
    def __init__(self, stream: Any) -> None:
        cuda = cupy().cuda
        self._stream, self._wiping = stream, cuda.Stream(non_blocking=True)
        self._copied_out = cuda.Event(block=True, disable_timing=True)
        self._block = Block(_SMALLEST_BLOCK)
        self._to_wipe: tuple[Sequence[Layout], Any] | None = None
        """The last group, and memory for the grey pictures."""
        self._session: Session | None = Session()
        for size in _GROUP_SIZES:
            self._group_size = size
            if self._leaves_no_trace():
                return
        self._close()
        raise RuntimeError("a damaged file could show parts of an earlier picture")

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Return (H, W, 3) frames as they are stored, and None for each file that is refused.

        The frames lie in memory that the next call writes to.
        """
        layouts = {
            at: layout
            for at, (data, header) in enumerate(files)
            # nvJPEG writes by its own idea of the size, and the limits were checked on Pillow's.
            if self._session and (layout := self._session.layout_of(data)) and layout[:2] == header.size
        }
        found = self._run([files[at].data for at in layouts], list(layouts.values())) if layouts else []
        frames = dict(zip(layouts, found, strict=True))
        return [frames.get(at) for at in range(len(files))]

    def wipe(self) -> None:
        """The next call of `decode` would begin with this. Called sooner, it can overlap other work."""
        if not (self._session and self._to_wipe):
            return
        layouts, spare = self._to_wipe
        self._copied_out.synchronize()
        if not self._session.decode(list(map(blank, layouts)), layouts, [spare] * len(layouts), self._wiping):
            self._close()
            with contextlib.suppress(RuntimeError):  # Without one, files go on to the next decoder.
                self._session = Session()
        self._to_wipe = None

    def _run(self, jpegs: Sequence[bytes], layouts: Sequence[Layout]) -> list[Array | None]:
        sizes = [3 * width * height for width, height, _ in layouts]
        try:
            *places, spare = self._block.carve([*sizes, max(sizes)])
        except cupy().cuda.runtime.CUDARuntimeError:
            return [None] * len(jpegs)
        groups = (slice(at, at + self._group_size) for at in range(0, len(jpegs), self._group_size))
        return [
            frame for at in groups for frame in self._run_group(jpegs[at], layouts[at], places[at], spare)
        ]

    def _run_group(
        self, jpegs: Sequence[bytes], layouts: Sequence[Layout], places: Sequence[Any], spare: Any
    ) -> list[Array | None]:
        self.wipe()
        self._wiping.synchronize()
        self._to_wipe = layouts, spare
        worked = self._session and self._session.decode(jpegs, layouts, places, self._stream)
        self._copied_out.record(self._stream)
        return [
            cupy().ndarray((height, width, 3), "uint8", place) if worked else None
            for (width, height, _), place in zip(layouts, places, strict=True)
        ]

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
        return self._session is not None

    def _close(self) -> None:
        if self._session:
            self._wiping.synchronize()
            self._session.close()
        self._session = None
