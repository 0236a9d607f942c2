"""Batched JPEG decoding on the GPU."""

import functools
import io
import logging
from collections.abc import Sequence
from typing import Any

from PIL import Image

from boxcar.contract.cuda import load_wheel_library
from boxcar.contract.images import turned_upright
from boxcar_server.arrays import Array
from boxcar_server.steps.files import JPEG_FORMATS, ImageFile
from boxcar_server.steps.jpeg.cores import Cores
from boxcar_server.steps.jpeg.engines import Engines
from boxcar_server.steps.jpeg.nvjpeg import NoEngines

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"

log = logging.getLogger(__name__)


class JpegDecoder:
    """Decodes on a stream, so later work there may read the frames without waiting.

    The GPU's JPEG engines get every file first, and the CUDA cores only those that the engines refuse.
    """

    def __init__(self, stream: Any) -> None:
        load_wheel_library("nvjpeg")
        self._stream, self._engines = stream, None
        try:
            self._engines = Engines(stream)
        except NoEngines:
            pass
        except (OSError, RuntimeError) as error:
            log.warning("a slot decodes JPEGs more slowly, since the JPEG engines cannot start: %s", error)
        Image.new("RGB", (640, 480)).save(blank := io.BytesIO(), "JPEG")
        self.decode([ImageFile(blank.getvalue(), Image.open(blank))])  # The first call sets a decoder up.

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Upright (H, W, 3) views, valid until the next call; None for each file that is left to the CPU."""
        frames: dict[int, Array | None] = {}
        left = [
            at for at, file in enumerate(files) if _is_ycbcr_or_grey(file.header) and _is_whole(file.data)
        ]
        if left and self._engines:
            frames.update(zip(left, self._engines.decode([files[at] for at in left]), strict=True))
        left = [at for at in left if frames.get(at) is None and not files[at].has_too_many_scans()]
        if left and self._cores:
            frames.update(zip(left, self._cores.decode([files[at] for at in left]), strict=True))
        return [
            None if (frame := frames.get(at)) is None else turned_upright(frame, file.header)
            for at, file in enumerate(files)
        ]

    @functools.cached_property
    def _cores(self) -> Cores | None:
        try:
            return Cores(self._stream)
        except (ImportError, RuntimeError) as error:
            log.warning("a slot leaves JPEGs to the CPU, since nvImageCodec cannot start: %s", error)
            return None


def _is_ycbcr_or_grey(header: Any) -> bool:
    """nvJPEG takes any three channels for YCbCr. Adobe's marker, or their names, may say they are RGB."""
    if header.format not in JPEG_FORMATS or header.mode not in ("RGB", "L") or not header.layer:
        return False
    is_rgb = header.info.get("adobe_transform", 1) != 1 or header.layer[0][0] == ord("R")
    return header.mode == "L" or not is_rgb


def _is_whole(jpeg: bytes) -> bool:
    """nvJPEG would fill in a truncated file without a word, so the last scan must have its end."""
    end = jpeg.rfind(_END_OF_IMAGE)
    return end >= 0 and jpeg.find(_START_OF_SCAN, end) < 0
