import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar import ModelInfo
from boxcar.contract import wire
from boxcar.contract.geometry import Canvas
from boxcar.transport.batches import plan, shrunk_size
from boxcar.transport.frames import File

INFO = ModelInfo(
    ("person",), Canvas(640, 640), {}, max_batch=4, max_pixels=10**8, max_bytes=10**8, keypoints=1
)


def blank(height, width):
    return np.broadcast_to(np.uint8(0), (height, width, 3))


def positions(frames, *, shrink):
    return sorted(list(batch.frames) for batch in plan(enumerate(frames), INFO, shrink=shrink))


def test_frames_are_grouped_by_size_up_to_the_largest_batch():
    frames = [blank(10, 10), blank(20, 10), File("file", 1, b"x"), *[blank(10, 10)] * 4]
    assert positions(frames, shrink=True) == [[0, 3, 4, 5], [1], [2], [6]]


def test_cameras_of_one_aspect_ratio_share_a_request_once_shrunk():
    frames = [blank(1080, 1920), blank(432, 768), blank(360, 640)]
    assert positions(frames, shrink=True) == [[0, 1, 2]]
    assert positions(frames, shrink=False) == [[0], [1], [2]]


def test_requests_fit_tritons_http_body():
    assert positions([blank(2160, 3840)] * 4, shrink=False) == [[0, 1], [2, 3]]
    assert positions([File("file", size << 20, b"") for size in (1, 70, 30, 30)], shrink=True) == [
        [0],
        [1],
        [2, 3],
    ]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(["letterbox", "corner", "stretch"]), st.integers(1, 5000), st.integers(1, 5000))
def test_a_shrunk_frame_lands_where_its_source_would(resize, height, width):
    canvas = Canvas(384, 640, resize)
    size = shrunk_size(canvas, height, width)
    assert canvas.place(*size) == canvas.place(height, width)
    assert size in ((height, width), canvas.place(height, width)[:2])
    assert size[0] * size[1] <= height * width


def test_frames_for_torchvision_are_never_shrunk():
    assert shrunk_size(Canvas(800, 800, "torchvision"), 2000, 2000) == (2000, 2000)


def test_boxes_and_keypoints_return_to_the_source_pixels():
    frames = [blank(1571, 3775)]
    (batch,) = plan(enumerate(frames), INFO, shrink=True)
    assert batch.sent_hw == (266, 640)
    outputs = {
        wire.COUNT: np.int32([[1]]),
        wire.BOXES: np.float32([[[320, 0, 640, 266]]]),
        wire.SCORES: np.float32([[0.9]]),
        wire.CLASSES: np.int32([[0]]),
        wire.KEYPOINTS: np.float32([[[[160, 133, 0.5]]]]),
    }
    found = batch.detections(outputs, [(1571, 3775)], frames)[0]
    assert found.boxes_xyxy.tolist() == [[1887.5, 0, 3775, 1571]]
    assert found.keypoints[0, 0].tolist() == pytest.approx([943.75, 785.5, 0.5])
