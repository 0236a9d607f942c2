"""A region of interest gives what the same pixels give alone, moved to where they are in the frame."""

import io

import numpy as np
import pytest
from PIL import Image

from boxcar import Client, InvalidInputError
from support.stock import files, frames
from support.toy import toy_box, toy_frame

PART = toy_frame((1, 1, 0, 0.9), (7, 7, 1, 0.6), scale=3)
LEFT, TOP = 101, 37
ROI = (LEFT, TOP, LEFT + 192, TOP + 192)
WHOLE = np.zeros((250, 300, 3), np.uint8)
WHOLE[..., 2] = 255
WHOLE[TOP : ROI[3], LEFT : ROI[2]] = PART
BOXES = np.add([toy_box(1, 1, scale=3), toy_box(7, 7, scale=3)], [LEFT, TOP] * 2)


def png_of(pixels, orientation=1):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


def test_pixels_and_files_on_the_wire(stock):
    roi, huge = ",".join(map(str, ROI)), np.pad(WHOLE, [(0, 2700), (0, 2700), (0, 0)])
    sent = [
        frames(stock, WHOLE, roi=roi),
        files(stock, png_of(WHOLE), roi=roi),
        files(stock, png_of(np.rot90(WHOLE), orientation=6), roi=roi),
        files(stock, png_of(huge), roi=roi),
    ]
    alone = frames(stock, PART).result()
    for outputs in (future.result() for future in sent):
        np.testing.assert_allclose(outputs["detection_boxes"][0], BOXES, atol=1e-3)
        for name in ("detection_scores", "detection_classes", "detection_masks"):
            np.testing.assert_allclose(outputs[name], alone[name], atol=2e-3)


@pytest.mark.parametrize("transport", ["auto", "raw"])
@pytest.mark.parametrize("shrink", [True, False])
def test_every_kind_of_frame_in_the_client(server, transport, shrink):
    with Client(server.grpc_url, transport=transport, shrink=shrink) as client:
        mask = client.detect(PART).full_masks()
        kinds = [WHOLE, Image.fromarray(WHOLE), png_of(WHOLE), WHOLE[..., ::-1].copy()[..., ::-1]]
        results = client.detect_batch(kinds, roi=np.array(ROI)) + client.submit([WHOLE], roi=ROI).result()
    for found in results:
        assert found.size_hw == WHOLE.shape[:2]
        np.testing.assert_allclose(found.boxes_xyxy, BOXES, atol=1e-3)
        np.testing.assert_array_equal(found.full_masks()[:, TOP : ROI[3], LEFT : ROI[2]], mask)
        assert found.full_masks().sum() == mask.sum() > 0


def test_a_region_is_clipped_to_each_frame_and_refused_if_it_misses_one(server):
    with Client(server.grpc_url) as client:
        for frame in (PART, png_of(PART)):
            found = client.detect(frame, roi=(-50.5, -1, 4000, 4000))
            np.testing.assert_array_equal(found.boxes_xyxy, client.detect(frame).boxes_xyxy)
            with pytest.raises(InvalidInputError, match="lies outside the frame, which is 192x192"):
                client.detect(frame, roi=(200, 0, 300, 100))
