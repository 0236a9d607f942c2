import numpy as np
import pytest

from boxcar_server.arrays import cupy
from boxcar_server.ops.collect import Found
from boxcar_server.ops.download import download
from boxcar_server.ops.masks import class_masks, prototype_masks
from boxcar_server.runtime.memory import pinned
from support.ops import on_gpu, random_boxes, upload


def found_with(boxes, counts, indices=None):
    """`indices` serve as both the rows and the classes."""
    boxes = np.array(boxes, np.float32)
    indices = np.zeros(boxes.shape[:2], np.int32) if indices is None else np.array(indices, np.int32)
    return Found(None, boxes, None, indices, indices, None, np.array(counts, np.int32))


def test_mask_edges_hold_when_the_pad_is_half_a_prototype_row(run):
    """640x428 on a 640x640 canvas: the frame starts at row 106, and the object spans rows 200 to 400."""
    centres = (np.arange(160) + 0.5) * 4
    logits = np.minimum(centres - 200, 400 - centres)[:, None].repeat(160, axis=1)
    prototypes, found = logits.astype(np.float32)[None, None], found_with([[[0, 106, 640, 534]]], [1])
    masks = run(prototype_masks, prototypes, np.ones((1, 1, 1), "f4"), found, canvas_hw=(640, 640), size=428)
    inside = np.flatnonzero(masks[0, 0, :, 7] > 127)
    assert (inside[0] + 106, inside[-1] + 107) == (200, 400)


def test_each_detection_gets_its_own_classs_mask(run):
    logits = np.array([-20, 0.5, 20], np.float16)[:, None, None] * np.ones((1, 2, 3, 4, 4), np.float16)
    masks = run(class_masks, logits, found_with(np.zeros((1, 2, 4)), [2], [[2, 1]]))
    assert [np.unique(mask).tolist() for mask in masks[0]] == [[255], [159]]


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 64), (np.float32, 45), (np.float16, 2)])
def test_kernel_equals_twin(rng, dtype, size):
    boxes = random_boxes(rng, 140, largest=500).clip(0, [640, 480] * 2).reshape(2, 70, 4)
    boxes[0, :3] = [[0, 0, 640, 480], [7, 7, 7, 7], [639, 479, 640, 480]]
    found = found_with(boxes, [70, 3], rng.integers(0, 50, (2, 70)))
    prototypes = rng.normal(size=(2, 32, 120, 160)).astype(dtype)
    coefficients = rng.normal(0, 0.3, (2, 32, 50)).astype(dtype).transpose(0, 2, 1)
    options = {"canvas_hw": (480, 640), "size": size}
    expected = prototype_masks(prototypes, coefficients, found, **options)
    masks = on_gpu(prototype_masks, prototypes, coefficients, found, **options)
    for image, count in enumerate(found.counts):
        np.testing.assert_allclose(masks[image, :count].astype(int), expected[image, :count], atol=1)


@pytest.mark.gpu
def test_download_moves_only_the_rows_in_use(rng):
    counts = np.array([3, 0, 7], np.int32)
    arrays = [counts, rng.random((3, 7, 4), np.float32), rng.integers(1, 255, (3, 7, 5, 5), np.uint8)]
    targets, sources = [pinned(array.shape, array.dtype) for array in arrays], [upload(a) for a in arrays]
    download(sources, targets, sources[0])
    cupy().cuda.Device().synchronize()
    for array in arrays[1:]:
        array[np.arange(7) >= counts[:, None]] = 0
    np.testing.assert_equal(targets, arrays)
