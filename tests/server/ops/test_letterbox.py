import cv2
import numpy as np
import pytest

from boxcar_server.arrays import cupy
from boxcar_server.ops.letterbox import letterbox
from boxcar_server.ops.table import Flag
from boxcar_server.runtime.uploads import Uploads
from boxcar_server.spec.input import Input
from support.ops import make_table, on_gpu, upload

SIZES = [(96, 160), (50, 160), (1, 1), (3, 700), (271, 97), (192, 320), (333, 501)]
RAW = {"height": 96, "width": 160, "std": (1, 1, 1)}


def canvas_of(run, frames, recipe, dtype="float32", table=None):
    if table is None:
        table = np.vstack([make_table(size=frame.shape[:2], canvas=recipe.canvas) for frame in frames])
    uploads = Uploads() if run is on_gpu else None
    if uploads:
        uploads.place(frames, table)
    return run(lambda rows: letterbox(frames, rows, recipe=recipe, dtype=dtype), table)


@pytest.fixture
def frames(rng):
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in SIZES]


@pytest.mark.parametrize("resize", ["letterbox", "corner", "stretch"])
def test_equals_opencv_to_the_bit(run, frames, resize):
    recipe = Input(**RAW, resize=resize)
    for frame, canvas in zip(frames, canvas_of(run, frames, recipe), strict=True):
        height, width, top, left = recipe.canvas.place(*frame.shape[:2])
        expected = np.full((96, 160, 3), 114)
        expected[top : top + height, left : left + width] = cv2.resize(frame, (width, height))
        np.testing.assert_array_equal(canvas.transpose(1, 2, 0), expected)


def test_normalises_in_the_networks_channel_order(run):
    recipe = Input(height=2, width=1, channels="bgr", mean=(1, 2, 3), std=(2, 4, 8), fill=(3, 10, 35))
    canvas = canvas_of(run, [np.array([[[83, 42, 21]]], np.uint8)], recipe)
    assert canvas[0, :, :, 0].tolist() == [[10, 1], [10, 2], [10, 4]]


def test_a_preprocessed_tensor_passes_through(run, rng):
    tensor = rng.normal(size=(3, 96, 160)).astype(np.float32)
    table = make_table(flags=Flag.PREPROCESSED)
    np.testing.assert_array_equal(
        canvas_of(run, [tensor], Input(**RAW), "float16", table)[0], tensor.astype("f2")
    )


@pytest.mark.oracle
def test_equals_torchvision_resizing(run, frames):
    import torch

    recipe = Input(**RAW, resize="torchvision", min_size=80, max_size=133)
    for frame, canvas in zip(frames[4:], canvas_of(run, frames[4:], recipe), strict=True):
        scale = min(80 / min(frame.shape[:2]), 133 / max(frame.shape[:2]), 96 / len(frame))
        planes = torch.tensor(frame).permute(2, 0, 1)[None].float()
        (expected,) = torch.nn.functional.interpolate(
            planes, None, scale, "bilinear", recompute_scale_factor=True
        )
        np.testing.assert_allclose(canvas[:, : expected.shape[1], : expected.shape[2]], expected, atol=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("resize", ["letterbox", "torchvision"])
def test_kernel_equals_twin_on_frames_already_on_the_gpu(frames, resize, dtype):
    recipe = Input(height=97, width=131, resize=resize, mean=(124, 116, 104), std=(58, 57, 59))
    table = np.vstack(
        [make_table(size=size[::-1], canvas=recipe.canvas) for size in SIZES] + [make_table() * 0]
    )
    expected = letterbox([f.transpose(1, 0, 2)[::-1] for f in frames], table, recipe=recipe, dtype=dtype)
    turned = [upload(frame).transpose(1, 0, 2)[::-1] for frame in frames]
    cupy().cuda.Device().synchronize()
    np.testing.assert_array_equal(canvas_of(on_gpu, turned, recipe, dtype, table), expected)
