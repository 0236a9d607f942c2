"""NAME_encoded: files as people really have them."""

import base64

import cv2
import numpy as np
import pytest
import urllib3
from PIL import Image
from tritonclient.utils import InferenceServerException

from boxcar import InvalidInputError
from boxcar.contract.images import decode_image
from support.answers import encode
from support.stock import files, frames
from support.toy import toy_frame

SCENE = toy_frame((1, 2, 0, 0.9), (4, 6, 2, 0.6), scale=4)[:192]


def with_repeated_scans(jpeg):
    return jpeg[:-2] + jpeg[jpeg.rfind(b"\xff\xda") : -2] * 100 + jpeg[-2:]


def assert_same(found, expected):
    """A GPU's JPEG decoder may be a grey level or two from the CPU's."""
    np.testing.assert_array_equal(found["detection_classes"], expected["detection_classes"])
    np.testing.assert_allclose(found["detection_boxes"], expected["detection_boxes"], atol=0.01)
    np.testing.assert_allclose(found["detection_scores"], expected["detection_scores"], atol=0.03)


@pytest.mark.parametrize(
    "data",
    [
        encode(SCENE, "PNG"),
        encode(Image.fromarray(SCENE).convert("RGBA"), "PNG"),
        encode(Image.fromarray(SCENE).quantize(), "GIF"),
        encode(Image.fromarray(SCENE).convert("CMYK"), "JPEG", quality=98),
        encode(SCENE, "JPEG", quality=98, keep_rgb=True),
        encode(SCENE, "JPEG", quality=98, progressive=True),
        encode(SCENE, "JPEG", quality=98) + b"a phone's trailer \xff\xda",
        base64.b64encode(encode(SCENE, "JPEG", quality=98)),
        base64.encodebytes(encode(SCENE, "BMP")),
        b"data:image/png;base64," + base64.b64encode(encode(SCENE, "PNG")),
    ],
    ids=["png", "rgba", "gif", "cmyk", "rgb", "progressive", "trailer", "base64", "wrapped", "data url"],
)
def test_a_file_gives_the_result_of_its_pixels(stock, data):
    found, expected = files(stock, data), frames(stock, SCENE)
    assert expected.result()["num_detections"] == 2
    assert_same(found.result(), expected.result())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_in_the_upright_photo(stock, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = encode(SCENE, "JPEG", quality=98, exif=exif)
    upright = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert upright.shape[:2] == ((256, 192) if orientation > 4 else (192, 256))
    assert_same(files(stock, data).result(), frames(stock, upright).result())


def test_grey_files_become_rgb():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for data in (encode(grey, "PNG"), encode(grey.astype(np.uint16) * 257, "PNG")):
        np.testing.assert_array_equal(decode_image(data), np.dstack([grey] * 3))


def test_every_shared_format_gives_the_result_of_its_upright_rgb_version(stock, data):
    """OpenCV is the independent decoder. With no threshold, every cell of the frame takes part."""
    rules = {"score_threshold": 0, "multi_label": True}

    def strongest(outputs):
        return [outputs["detection_scores"][outputs["detection_classes"] == c].sum() / 64 for c in range(3)]

    paths = sorted((data / "formats").iterdir())
    assert len(paths) >= 12
    for path in paths:
        gif = path.suffix == ".gif"  # which OpenCV reads only as a video
        upright = (cv2.VideoCapture(str(path)).read()[1] if gif else cv2.imread(str(path)))[..., ::-1]
        if not gif and (stored := np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))).shape[2] == 4:
            alpha = stored[..., 3:] / np.iinfo(stored.dtype).max  # A viewer shows white behind it.
            upright = np.rint(upright * alpha + 255 * (1 - alpha)).astype(np.uint8)
        np.testing.assert_allclose(
            decode_image(path.read_bytes()), upright.astype(int), atol=2, err_msg=path.name
        )
        found, expected = files(stock, path.read_bytes(), **rules), frames(stock, upright, **rules)
        np.testing.assert_allclose(strongest(found.result()), strongest(expected.result()), atol=0.003)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>not a picture</html>", "not a JPEG"),
        (b"A" * 101, "base64"),
        (encode(SCENE, "JPEG", quality=98)[:-400], "truncated"),
        (encode(SCENE, "JPEG")[:100], "truncated"),
        (encode(SCENE, "JPEG").replace(b"\xff\xc0\x00\x11", b"\xff\xc0\x00\x08"), "damaged"),
        (encode(SCENE, "PNG")[:-100], "truncated"),
        (b"\xff\xd8" + b"\xff" * 2_000_000, "pieces"),
        (with_repeated_scans(encode(SCENE, "JPEG", progressive=True)), "scans"),
    ],
    ids=[
        "empty",
        "html",
        "bad base64",
        "cut jpeg",
        "cut header",
        "no channels",
        "cut png",
        "padding",
        "scans",
    ],
)
def test_a_bad_file_is_refused_and_spares_its_batch_mates(stock, server, data, cause):
    good = encode(SCENE, "JPEG")
    before, bad, after = files(stock, good), files(stock, good, data), files(stock, good, good)
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{cause}"):
        bad.result()
    assert before.result()["num_detections"].tolist() + after.result()["num_detections"].tolist() == [[2]] * 3
    url, raw = f"{server.http_url}/v2/models/detector_encoded/infer", {"Inference-Header-Content-Length": "0"}
    assert urllib3.request("POST", url, body=data, headers=raw).status == 400


def test_a_file_whose_data_ends_early_shows_nothing_of_earlier_requests(stock):
    whole = encode(SCENE, "JPEG", quality=98)
    cut = whole[: whole.index(b"\xff\xda") + 16] + b"\xff\xd9"
    for _ in range(3):
        assert files(stock, whole).result()["num_detections"] == 2
        assert files(stock, cut).result()["num_detections"] == 0


def test_damaged_files_never_fail_another_request(stock):
    rng = np.random.default_rng(11)
    (exif := Image.Exif())[0x0112] = 6
    for kind in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"):
        whole = np.frombuffer(encode(SCENE[::4, ::4], kind, exif=exif), np.uint8)
        damaged = np.tile(whole, (24, 1))
        damaged[np.arange(24), rng.integers(0, min(len(whole), 120), (3, 24))] = rng.integers(0, 256, (3, 24))
        sent = [files(stock, file.tobytes()) for file in damaged]
        assert files(stock, whole.tobytes()).result()["num_detections"] >= 1
        assert {str(future.exception().status()) for future in sent if future.exception()} <= {
            "StatusCode.INVALID_ARGUMENT"
        }


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_of_no_known_range_are_refused(dtype):
    with pytest.raises(InvalidInputError, match="save it with 8 or 16 bits"):
        decode_image(encode(np.ones((4, 4), dtype), "TIFF"))
