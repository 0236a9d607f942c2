import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar import ModelInfo
from boxcar.contract import wire
from boxcar.contract.geometry import Canvas
from boxcar.transport.batches import Answer, Job, plan
from boxcar.transport.frames import File
from boxcar.transport.pixels import shrunk_size, write_pixels

INFO = ModelInfo(
    ("person",), Canvas(640, 640), {}, max_batch=4, max_pixels=10**8, max_bytes=10**8, keypoints=1
)


def blank(height, width):
    return np.broadcast_to(np.uint8(0), (height, width, 3))


def positions(frames, *, shrink, mix_sizes=False):
    jobs = [Job(frame, position) for position, frame in enumerate(frames)]
    batches = plan(jobs, INFO, shrink=shrink, mix_sizes=mix_sizes)
    return sorted([job.given for job in batch.jobs] for batch in batches)


def test_frames_are_grouped_by_size_up_to_the_largest_batch():
    frames = [blank(10, 10), blank(20, 10), File("file", 1, b"x"), *[blank(10, 10)] * 4]
    assert positions(frames, shrink=True) == [[0, 3, 4, 5], [1], [2], [6]]
    assert positions(frames, shrink=True, mix_sizes=True) == [[0, 1, 3, 4], [2], [5, 6]]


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
    (batch,) = plan([Job(blank(1571, 3775), None)], INFO, shrink=True, mix_sizes=False)
    assert batch.sent_hw == [(266, 640)]
    outputs = {
        wire.COUNT: np.int32([[1]]),
        wire.BOXES: np.float32([[[320, 0, 640, 266]]]),
        wire.SCORES: np.float32([[0.9]]),
        wire.CLASSES: np.int32([[0]]),
        wire.KEYPOINTS: np.float32([[[[160, 133, 0.5]]]]),
    }
    ((_, found),) = batch.detections(Answer([0], outputs))
    assert found.boxes_xyxy.tolist() == [[1887.5, 0, 3775, 1571]]
    assert found.keypoints[0, 0].tolist() == pytest.approx([943.75, 785.5, 0.5])


@pytest.mark.parametrize("view", ["packed", "reversed channels", "cut", "mirrored"])
@pytest.mark.parametrize("factor", [1, 1.7, 2, 3, 5, 6, 7])
@pytest.mark.parametrize("size", [(36, 64), (45, 641)])
def test_every_shortcut_writes_the_pixels_of_a_bilinear_resize(view, factor, size):
    height, width = (int(side * factor) for side in size)
    noise = np.random.default_rng(0).integers(0, 256, (height + 3, width + 3, 3), np.uint8)
    cut = noise[2:-1, 1:-2]
    views = {"packed": cut.copy(), "reversed channels": cut[..., ::-1], "cut": cut, "mirrored": cut[:, ::-1]}
    write_pixels(views[view], written := np.zeros((*size, 3), np.uint8))
    assert np.array_equal(written, cv2.resize(views[view].copy(), size[::-1], interpolation=cv2.INTER_LINEAR))
