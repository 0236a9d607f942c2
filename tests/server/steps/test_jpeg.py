"""The GPU's JPEG decoders, beside Pillow."""

import io
import random

import cv2
import numpy as np
import pytest
from PIL import Image

from boxcar.contract.images import decode_image
from boxcar_build.samples import stock_photo
from boxcar_server.arrays import cupy
from boxcar_server.spec.serving import Limits
from boxcar_server.steps.files import open_file
from boxcar_server.steps.jpeg import JpegDecoder
from boxcar_server.steps.jpeg.blanks import Layout, blank
from support.answers import encode


@pytest.fixture(scope="module")
def decode():
    decoder = JpegDecoder(stream := cupy().cuda.Stream(non_blocking=True))

    def on_the_host(files):
        frames = decoder.decode([open_file(data, Limits()) for data in files])
        stream.synchronize()
        return [None if frame is None else frame.get() for frame in frames]

    return on_the_host


@pytest.fixture(scope="module")
def kinds():
    photo = Image.open(stock_photo("rocket.jpg")).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6

    def sampled(factors):
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors]
        return cv2.imencode(".jpg", np.asarray(photo), options)[1].tobytes()

    return {
        **{name: encode(photo, "JPEG", subsampling=name) for name in ("4:4:4", "4:2:2", "4:2:0")},
        "4:4:0": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
        "4:1:1": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
        "grey": encode(photo.convert("L"), "JPEG"),
        "stored as RGB": (rgb := encode(photo, "JPEG", keep_rgb=True)),
        "RGB by its channels' names alone": rgb.replace(b"Adobe", b"Other"),
        "progressive": encode(photo, "JPEG", progressive=True),
        "restarts": encode(photo, "JPEG", restart_marker_rows=1),
        "turned": encode(photo, "JPEG", exif=exif),
        "odd size": encode(photo.resize((333, 251)), "JPEG"),
        "one pixel": encode(photo.resize((1, 1)), "JPEG"),
        "large": encode(photo.resize((4032, 3024)), "JPEG"),
    }


def distance(frame, data):
    return np.abs(frame.astype(int) - decode_image(data)).mean()


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 3, 16])
def test_every_kind_of_jpeg_gives_the_pixels_of_the_cpu(decode, kinds, batch):
    files = list(kinds.values())
    frames = [frame for at in range(0, len(files), batch) for frame in decode(files[at : at + batch])]
    found = {name: frame for name, frame in zip(kinds, frames, strict=True) if frame is not None}
    assert {"4:4:4", "4:2:0", "grey", "progressive", "turned", "large"} <= set(found)
    distances = {name: distance(frame, kinds[name]) for name, frame in found.items()}
    assert max(distances.values()) < 1.5, distances


@pytest.mark.gpu
def test_a_damaged_file_spoils_neither_its_batch_nor_the_next(decode, kinds):
    good, rng = kinds["4:2:0"], np.random.default_rng(5)
    for _ in range(20):
        damaged = np.frombuffer(good, np.uint8).copy()
        damaged[rng.integers(good.index(b"\xff\xda") + 14, len(good) - 2, 40)] = rng.integers(0, 256, 40)
        before, _, after = decode([good, damaged.tobytes(), good])
        assert all(frame is None or distance(frame, good) < 1.5 for frame in (before, after))
        assert distance(decode([good])[0], good) < 1.5


@pytest.mark.gpu
def test_what_the_gpu_would_get_wrong_is_left_to_the_cpu(decode, kinds):
    cmyk = encode(Image.new("CMYK", (64, 64)), "JPEG")
    assert decode([kinds["4:2:0"][:-400], cmyk, encode(Image.new("RGB", (64, 64)), "PNG")]) == [None] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("most", [1, 8, 32])
def test_a_file_whose_data_ends_early_shows_nothing_of_other_files(decode, most):
    """The others are red or white. The tests above have left their files' bytes in freed memory."""
    sizes = (64, 64), (640, 480), (333, 251), (480, 640), (1280, 720), (100, 900)
    others = {
        Layout(*size, luma): encode(Image.new("RGB", size, "red"), "JPEG", subsampling=name)
        for size in sizes
        for luma, name in {(1, 1): "4:4:4", (2, 1): "4:2:2", (2, 2): "4:2:0"}.items()
    } | {Layout(*size, None): encode(Image.new("L", size, "white"), "JPEG") for size in sizes}
    rng, brightest = random.Random(most), []
    for _ in range(60):
        layouts = rng.choices(list(others), k=rng.randint(1, most))
        are_cut = [rng.random() < 0.4 for _ in layouts]
        pairs = zip(layouts, are_cut, strict=True)
        frames = decode([blank(each, cut_short=True) if is_cut else others[each] for each, is_cut in pairs])
        pairs = zip(frames, are_cut, strict=True)
        brightest += [frame[..., ::2].max() for frame, is_cut in pairs if is_cut and frame is not None]
    assert len(brightest) > 10 and max(brightest) <= 135


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kind",
    [
        [cv2.IMWRITE_JPEG_PROGRESSIVE, 1],
        [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411],
    ],
)
def test_nor_does_one_that_the_engines_leave_to_the_cuda_cores(decode, kind):
    red, grey = (
        cv2.imencode(".jpg", np.full((480, 640, 3), bgr, np.uint8), [*kind, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
        for bgr in ((0, 0, 255), 128)
    )
    cut = grey.tobytes()[: grey.tobytes().index(b"\xff\xda") + 18] + b"\xff\xd9"
    for count in (1, 8, 3):
        assert all(frame is not None for frame in decode([red.tobytes()] * count))
        assert all(frame is None or frame[..., ::2].max() <= 135 for frame in decode([cut] * count))


@pytest.mark.parametrize("luma", [(1, 1), (2, 1), (2, 2), (1, 2), None])
@pytest.mark.parametrize("size", [(1, 1), (64, 64), (333, 251)])
def test_a_blank_is_grey_and_has_data_for_every_block(capfd, size, luma):
    data = blank(Layout(*size, luma))
    header = Image.open(io.BytesIO(data))
    assert (header.size, header.layer[0][1:3], header.layers) == (size, luma or (1, 1), 3 if luma else 1)
    assert (cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) == 128).all()
    assert "premature" not in capfd.readouterr().err.lower()  # libjpeg would fill the rest with grey too.
