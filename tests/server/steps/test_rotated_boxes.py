"""A rotated model from its file to a drawing, with class thresholds from its spec."""

import io
import math

import numpy as np
import pytest
from PIL import Image

from boxcar import Client
from boxcar.results.records import detection_records
from support.graphs import Draft

FRAME = np.zeros((256, 512, 3), np.uint8)
SHIP = [32, 32, 40, 8, math.pi / 6]
IN_FRAME = [256, 128, 320, 64, math.pi / 6]


@pytest.fixture(scope="module")
def client(served, tmp_path_factory):
    rows = np.tile(np.float32([32, 32, 8, 8, 0.01, 0.01, 0]), (84, 1))
    rows[0] = [*SHIP[:4], 0.9, 0, SHIP[4]]
    rows[1] = [*SHIP[:4], 0.8, 0, SHIP[4] - math.pi]
    rows[2] = [*SHIP[:4], 0.7, 0, -SHIP[4]]
    rows[3] = [10, 20, 6, 4, 0, 0.5, 0]
    draft, path = Draft.blank(["batch", 3, 64, 64]), tmp_path_factory.mktemp("rotated") / "ships.onnx"
    names = "{0: 'ship', 1: 'buoy'}"
    draft.save(path, {"output0": draft.for_each_frame(rows.T)}, author="Ultralytics", task="obb", names=names)
    with Client(served(path, defaults={"class_thresholds": {"buoy": 0.6}}).grpc_url) as client:
        yield client


def test_a_copy_is_suppressed_and_a_crossing_box_is_not(client):
    Image.fromarray(FRAME).save(file := io.BytesIO(), "PNG")
    for found in client.detect_batch([FRAME, file.getvalue()]):
        np.testing.assert_allclose(found.boxes_cxcywha, [IN_FRAME, [*IN_FRAME[:4], -SHIP[4]]], atol=1e-3)
        corners = found.corners()
        np.testing.assert_allclose(found.boxes_xyxy, np.hstack([corners.min(1), corners.max(1)]), atol=1e-3)
        assert detection_records(found[0])[0]["box_cxcywha"] == pytest.approx(IN_FRAME, abs=1e-3)


def test_a_region_moves_rotated_boxes(client):
    found = client.detect(np.zeros((600, 700, 3), np.uint8), roi=(100, 50, 612, 306))
    np.testing.assert_allclose(found.boxes_cxcywha[0], np.add(IN_FRAME, [100, 50, 0, 0, 0]), atol=1e-3)


def test_the_outline_is_drawn_clockwise_on_screen(client):
    drawn = client.detect(FRAME)[0].draw(FRAME).any(axis=2)
    x, y = round(256 + 160 * math.cos(SHIP[4])), round(128 + 160 * math.sin(SHIP[4]))
    assert drawn[y - 1 : y + 2, x - 1 : x + 2].any()
    assert not drawn[:128, 330:].any()


def test_the_specs_class_threshold_holds_until_a_request_gives_another(client):
    assert "buoy" not in client.detect(FRAME, score={"ship": 0.1}).labels
    assert "buoy" in client.detect(FRAME, score=0.4).labels
    assert client.detect(FRAME, score={"buoy": 0.4, "*": 0.95}).labels.tolist() == ["buoy"]
