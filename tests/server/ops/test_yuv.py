import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from boxcar.contract.decoding import upright_pixels
from boxcar.contract.packets import Coding
from boxcar_server.arrays import cupy
from boxcar_server.ops.letterbox import resize
from boxcar_server.ops.yuv import Surface, YuvResize

HEIGHT, WIDTH = 90, 124
CASES = [
    (
        Surface(HEIGHT, WIDTH, sample_bytes, colorspace, full_range),
        Coding(False, 2, 0, turns, mirrored, aspect),
    )
    for sample_bytes, colorspace, full_range, turns, mirrored, aspect in [
        (1, 2, False, 0, False, 1.0),
        (1, 1, False, 1, False, 1.0),
        (1, 6, True, 2, True, 1.0),
        (1, 1, True, 3, True, 4 / 3),
        (2, 9, False, 0, True, 0.9),
        (2, 1, True, 3, False, 1.0),
        (1, 7, False, 1, True, 1.0),
    ]
]


def planes_of(surface, rng=None):
    """Slopes that differ in every direction, or with `rng` noise."""
    y, x = np.mgrid[: HEIGHT * 3 // 2, :WIDTH]
    chroma = np.where(x % 2, 70 + x, 190 - 2 * (y - HEIGHT))
    values = np.where(y < HEIGHT, 30 + y + 0.7 * x, chroma) if rng is None else rng.uniform(0, 255.7, y.shape)
    return values.astype(np.uint8) if surface.sample_bytes == 1 else (values * 4).astype(np.uint16) << 6


def resize_for(surface, coding):
    height, width = coding.upright_size(HEIGHT, WIDTH)
    roi = 7, 3, width - 10, height
    return YuvResize(surface, coding, roi, (41, 57)), roi


@pytest.mark.parametrize(("surface", "coding"), CASES)
def test_the_twin_gives_what_ffmpeg_and_the_letterbox_give(surface, coding):
    planes, (op, (x1, y1, x2, y2)) = planes_of(surface), resize_for(surface, coding)
    frame = av.VideoFrame(WIDTH, HEIGHT, "nv12" if surface.sample_bytes == 1 else "p010le")
    for plane, rows in zip(frame.planes, np.split(planes, [HEIGHT]), strict=True):
        plane.update(np.pad(rows, [(0, 0), (0, plane.line_size // planes.itemsize - WIDTH)]))
    frame.colorspace, frame.color_range = surface.colorspace, 1 + surface.full_range
    expected = resize(upright_pixels(frame, coding, VideoReformatter())[y1:y2, x1:x2], 41, 57, rounded=True)
    op(planes, placed := np.empty(op.shape, np.uint8))
    errors = np.abs(placed - expected)
    assert errors.mean() < 2  # FFmpeg rounds down.
    assert errors.max() <= 5


@pytest.mark.gpu
@pytest.mark.parametrize(("surface", "coding"), CASES)
def test_the_kernel_equals_its_twin(surface, coding, rng):
    planes, (op, _) = planes_of(surface, rng), resize_for(surface, coding)
    op(planes, expected := np.empty(op.shape, np.uint8))
    op(cupy().asarray(planes), placed := cupy().empty(op.shape, np.uint8))
    assert np.array_equal(placed.get(), expected)
