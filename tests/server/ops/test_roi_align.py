import numpy as np
import pytest

from boxcar_server.ops.roi_align import roi_align
from support.ops import on_gpu, random_boxes

EDGES = [[0, 0, 0, 0], [-40, -30, 20, 20], [150, 100, 400, 300], [50, 50, 50.5, 50.1], [0, 0, 160, 128]]


def boxes_for(rng, frames=2):
    return np.stack(
        [np.vstack([EDGES, random_boxes(rng, 25, extent=140, largest=90)]) for _ in range(frames)]
    ).astype("f4")


@pytest.mark.parametrize(("aligned", "first"), [(True, 8.25), (False, 13.75)])
def test_the_half_pixel(run, aligned, first):
    ramp = (10 * np.arange(6)[:, None] + np.arange(6)).astype(np.float32)[None, :, :, None]
    box, count = np.array([[[1, 1, 3, 3]]], np.float32), np.ones(1, np.int32)
    pooled = run(roi_align, [ramp], box, count, scales=[1], size=4, sampling_ratio=1, aligned=aligned)
    np.testing.assert_allclose(pooled[0, 0, 0, :, 0], first + np.arange(4) / 2, atol=1e-5)


def test_a_box_reads_the_level_of_its_size(run):
    levels = [np.full((1, 256 >> i, 256 >> i, 1), i + 1, np.float32) for i in range(4)]
    sides = [5, 111, 112, 223, 224, 447, 448, 1000, 9]
    boxes, counts = np.array([[[0, 0, side, side] for side in sides]], np.float32), np.array([8], np.int32)
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    pooled = run(roi_align, levels, boxes, counts, scales=scales, size=1, sampling_ratio=1, aligned=False)
    np.testing.assert_allclose(pooled.ravel(), [1, 1, 2, 2, 3, 3, 4, 4, 0], atol=1e-5)


@pytest.mark.oracle
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2])
def test_equals_torchvision(run, rng, aligned, ratio):
    import torch
    import torchvision

    features, boxes = rng.normal(size=(2, 32, 40, 8)).astype(np.float32), boxes_for(rng)
    counts = np.array([30, 30], np.int32)
    pooled = run(
        roi_align, [features], boxes, counts, scales=[0.25], size=7, sampling_ratio=ratio, aligned=aligned
    )
    nchw = torch.tensor(features).permute(0, 3, 1, 2)
    expected = torchvision.ops.roi_align(nchw, list(torch.tensor(boxes)), 7, 0.25, ratio, aligned)
    np.testing.assert_allclose(pooled.reshape(60, 7, 7, 8), expected.permute(0, 2, 3, 1), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 1e-4)])
@pytest.mark.parametrize(("channels", "ratio", "aligned"), [(16, 2, False), (3, 0, True)])
def test_kernel_equals_twin(rng, dtype, tolerance, channels, ratio, aligned):
    levels = [rng.normal(size=(2, 32 >> i, 40 >> i, channels)).astype(dtype) for i in range(3)]
    inputs = (levels, boxes_for(rng), np.array([30, 11], np.int32))
    options = {"scales": [1 / 4, 1 / 8, 1 / 16], "size": 7, "sampling_ratio": ratio, "aligned": aligned}
    expected = roi_align(*inputs, **options, canonical_size=80)
    np.testing.assert_allclose(
        on_gpu(roi_align, *inputs, **options, canonical_size=80), expected, atol=tolerance
    )
