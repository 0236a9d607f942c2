"""The frames that a measurement sends."""

import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from boxcar_build.samples import choose_files, read_samples, stock_photos
from boxcar_server.arrays import Array, cupy

MOST_FRAMES, MOST_BYTES = 64, 128 << 20
"""Every load process holds a copy."""
_JPEG_QUALITY = 90

Form = Literal["pixels", "files", "gpu"]


class Photos(NamedTuple):
    pixels: Sequence[Array]
    """Of one size, as one raw request holds."""
    files: Sequence[bytes]

    def resized(self, size_wh: tuple[int, int]) -> "Photos":
        """Only the pixels are kept."""
        return Photos([np.asarray(Image.fromarray(frame).resize(size_wh)) for frame in self.pixels], ())

    def as_form(self, form: Form) -> Sequence[Any]:
        if form != "gpu":
            return self.files if form == "files" else self.pixels
        frames = [cupy().asarray(frame) for frame in self.pixels]
        cupy().cuda.get_current_stream().synchronize()  # they will be read on other streams
        return frames


def batches_of(frames: Sequence[Any], batch: int, *, first: int = 0) -> Iterator[list[Any]]:
    """Round and round the frames."""
    for start in itertools.count(first, batch):
        yield [frames[index % len(frames)] for index in range(start, start + batch)]


def read_photos(sources: Sequence[str]) -> Photos:
    """Frames of pictures and videos, cropped and scaled to the first one's size; else a few stock photos."""
    sources = sources or stock_photos()
    samples = read_samples(choose_files(sources, most=MOST_FRAMES), most=MOST_FRAMES)
    frames = (Image.fromarray(sample.pixels) for sample in samples)
    first = next(frames)
    others = itertools.islice(frames, max(0, MOST_BYTES // (first.width * first.height * 3) - 1))
    images = [first, *(ImageOps.fit(frame, first.size) for frame in others)]
    return Photos([np.asarray(image) for image in images], [_jpeg(image) for image in images])


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()
