"""Pictures come out as their viewers show them."""

import io
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from boxcar import InvalidInputError
from boxcar.contract.images import decode_image, open_image, upright_rgb, upright_size
from boxcar.sources.pages import frames_in

SCENE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    "form", [(".png", []), (".tiff", []), (".tiff", [cv2.IMWRITE_TIFF_COMPRESSION, 1])], ids=str
)
def test_fewer_bits_in_a_16_bit_file_fill_the_range(bits, colour, form):
    shown = SCENE if colour else SCENE[..., :1].repeat(3, axis=2)
    samples = shown.astype(np.uint16) << bits - 8
    _, file = cv2.imencode(form[0], samples[..., ::-1] if colour else samples[..., 0], form[1])
    assert np.array_equal(decode_image(file.tobytes()), shown)


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP")]
)
def test_black_ink_on_a_transparent_sheet_is_shown_on_white(mode, kind):
    sheet = np.zeros((8, 8, 4), np.uint8)
    sheet[2:4, :, 3] = 255
    pixels = decode_image(saved(Image.fromarray(sheet).convert(mode), kind, lossless=True))
    assert np.array_equal(pixels, 255 - sheet[..., 3:].repeat(3, axis=2))


def test_half_transparent_pixels_are_blended():
    assert upright_rgb(Image.new("RGBA", (1, 1), (255, 0, 0, 128))).tolist() == [[[255, 127, 127]]]


def test_each_page_is_a_frame_and_one_answer_for_all_is_refused():
    pages = [Image.fromarray(SCENE), Image.fromarray(SCENE[:9, ::-1])]
    tiff = saved(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    assert [frame.tolist() for frame in frames_in(tiff)] == [np.asarray(page).tolist() for page in pages]
    with pytest.raises(InvalidInputError, match="several pages"):
        open_image(tiff)


def test_a_preview_is_no_page():
    tiff = saved(
        Image.fromarray(SCENE),
        "TIFF",
        save_all=True,
        append_images=[Image.new("L", (3, 2))],
        tiffinfo={254: 1},
    )
    assert list(frames_in(tiff)) == [tiff]
    assert np.array_equal(decode_image(tiff), SCENE)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
def test_header_checks_decode_nothing(monkeypatch, kind):
    file, loaded = saved(Image.fromarray(SCENE), kind), []
    for owner in (ImageFile.ImageFile, type(Image.open(io.BytesIO(file)))):
        monkeypatch.setattr(owner, "load", lambda image: loaded.append(image))
    assert upright_size(open_image(file)) == (20, 30)
    assert not loaded


def test_exif_after_a_png_s_pixels_counts():
    png = saved(Image.fromarray(SCENE), "PNG", exif=turned(6))
    start, end = png.index(b"eXIf") - 4, png.index(b"IDAT") - 4
    png = png[:start] + png[end:-12] + png[start:end] + png[-12:]
    assert upright_size(open_image(png)) == (30, 20)
    assert np.array_equal(decode_image(png), np.rot90(SCENE, -1))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_orientation_in_pieces(monkeypatch, kind, orientation):
    monkeypatch.setattr("boxcar.contract.images._PIECE_PIXELS", 7)
    file = saved(Image.fromarray(SCENE), kind, exif=turned(orientation))
    assert np.array_equal(decode_image(file), ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def test_converting_makes_no_second_copy_of_the_pixels():
    image = Image.new("RGBA", (4000, 4000))
    image.getexif()[ExifTags.Base.Orientation] = 6
    tracemalloc.start()
    pixels = upright_rgb(image)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.25 * pixels.nbytes
