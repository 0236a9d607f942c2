import gc
import io
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from scipy.ndimage import map_coordinates

from boxcar import Detections, InvalidInputError
from boxcar.contract import wire as _wire
from boxcar.contract.geometry import Canvas
from boxcar.results import drawing as _drawing
from boxcar.results import tags as _tags
from boxcar.results.detections import unpack

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools on NumPy 2

INFO = _wire.ModelInfo(("cat", "dog"), Canvas(64, 64), {}, max_batch=8, max_pixels=10**8, max_bytes=10**8)
SIZE_HW = (45, 61)


def detections_of(boxes, masks=None, size_hw=SIZE_HW, **more):
    count = len(boxes)
    return Detections(
        boxes_xyxy=np.array(boxes, np.float32).reshape(-1, 4),
        scores=np.linspace(0.9, 0.5, count, dtype=np.float32),
        class_ids=np.arange(count, dtype=np.int32) % 2,
        labels=np.resize(np.array(INFO.labels, object), count),
        size_hw=size_hw,
        box_masks=masks,
        **more,
    )


def random_detections(seed, side, **more):
    rng = np.random.default_rng(seed)
    height, width = SIZE_HW
    corners = np.sort(rng.uniform(-10, 70, (60, 2, 2)).clip(0, (width, height)), axis=1).reshape(-1, 4)
    edges = [[0, 0, width, height], [5, 5, 5, 5], [5.6, 5.6, 5.9, 30], [7.5, 7.5, 9.5, 9.5], [60, 44, 61, 45]]
    masks = rng.integers(0, 256, (65, side, side), np.uint8)
    masks[::4] = 255
    return detections_of([*edges, *corners], masks, **more)


def response(counts):
    rows = (len(counts), max(*counts, 1))
    return {
        _wire.COUNT: np.array(counts, np.int32)[:, None],
        _wire.BOXES: np.tile(np.float32([10, 20, 30, 40]), (*rows, 1)),
        _wire.SCORES: np.full(rows, 0.5, np.float32),
        _wire.CLASSES: np.ones(rows, np.int32),
        _wire.MASKS: np.full((*rows, 4, 4), 255, np.uint8),
        _wire.KEYPOINTS: np.ones((*rows, 17, 3), np.float32),
    }


def test_unpack_trims_padding_and_owns_its_rows():
    outputs = response([2, 0, 1])
    two, none, one = unpack(outputs, INFO, [SIZE_HW] * 3)
    for array in outputs.values():
        array.fill(0)
    assert (len(two), len(none), len(one)) == (2, 0, 1)
    assert two.labels.tolist() == ["dog", "dog"]
    assert all(
        array.all() for array in (one.boxes_xyxy, one.scores, one.class_ids, one.box_masks, one.keypoints)
    )


def test_nothing_found_is_zero_rows_of_everything():
    (none,) = unpack(response([0]), INFO, [SIZE_HW])
    frame = np.full((*SIZE_HW, 3), 9, np.uint8)
    assert (none.boxes_xyxy.shape, none.keypoints.shape) == ((0, 4), (0, 17, 3))
    assert none.full_masks().shape == (0, *SIZE_HW)
    assert none.rles() == none.polygons() == list(none[none.labels == "cat"]) == []
    assert np.array_equal(none.draw(frame), frame)


@pytest.mark.parametrize(
    ("index", "rows"),
    [(1, [1]), (-1, [2]), (slice(2), [0, 1]), ([2, 0], [2, 0]), ([], []), (np.array([0, 1, 1]) > 0, [1, 2])],
)
def test_indexing_selects_every_column(index, rows):
    whole = random_detections(0, 4, keypoints=np.arange(65 * 3.0).reshape(65, 1, 3))[:3]
    for name in ("boxes_xyxy", "scores", "class_ids", "labels", "box_masks", "keypoints"):
        assert np.array_equal(getattr(whole[index], name), getattr(whole, name)[rows])


def test_misuse_is_named():
    with pytest.raises(InvalidInputError, match="box_masks must have 1 rows"):
        detections_of([[0, 0, 1, 1]], np.zeros((2, 4, 4), np.uint8))
    with pytest.raises(InvalidInputError, match="no masks"):
        detections_of([[0, 0, 1, 1]]).rles()
    with pytest.raises(InvalidInputError, match=r"\(45, 61, 3\), got uint8 \(61, 45, 3\)"):
        detections_of([]).draw(np.zeros((61, 45, 3), np.uint8))


@pytest.mark.parametrize("side", [2, 7, 64])
def test_masks_are_sampled_bilinearly_at_pixel_centres_inside_the_box(side):
    detections = random_detections(side, side)
    y, x = np.indices(SIZE_HW) + 0.5
    for found, pasted in zip(detections, detections.full_masks(), strict=True):
        left, top, right, bottom = found.boxes_xyxy[0].tolist()
        inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
        cells = (
            (y[inside] - top) / (bottom - top) * side - 0.5,
            (x[inside] - left) / (right - left) * side - 0.5,
        )
        samples = map_coordinates(found.box_masks[0].astype(float), cells, order=1, mode="nearest")
        assert not pasted[~inside].any()
        assert_same_but_for_ties(pasted[inside], samples)


def assert_same_but_for_ties(pasted, samples):
    clear = np.abs(samples - 127.5) > 2e-3
    assert np.array_equal(pasted[clear], samples[clear] > 127.5)


@pytest.mark.oracle
@pytest.mark.parametrize("side", [7, 28])
def test_torchvision_pasting_equals_torchvision(side):
    import torch
    from torchvision.models.detection.roi_heads import paste_masks_in_image

    detections = random_detections(side, side, mask_paste="torchvision")
    masks, boxes = (
        torch.from_numpy(detections.box_masks[:, None]) / 255,
        torch.from_numpy(detections.boxes_xyxy),
    )
    expected = paste_masks_in_image(masks, boxes, SIZE_HW)[:, 0].numpy()
    assert_same_but_for_ties(detections.full_masks(), expected * 255)


@pytest.mark.parametrize("rule", ["box", "torchvision"])
def test_rle_is_what_pycocotools_makes_of_the_full_mask(rule):
    detections = random_detections(1, 7, mask_paste=rule)
    expected = coco.encode(np.asfortranarray(detections.full_masks().transpose(1, 2, 0), np.uint8))
    assert detections.rles() == [{**rle, "counts": rle["counts"].decode()} for rle in expected]


def test_polygons_outline_each_piece_in_frame_pixels():
    mask = np.zeros((1, 8, 8), np.uint8)
    mask[0, :3, :3] = mask[0, 5:, 4:] = 255
    (pieces,) = detections_of([[10, 20, 18, 28]], mask).polygons()
    bounds = sorted([*piece.min(axis=0), *piece.max(axis=0)] for piece in pieces)
    assert bounds == [[10, 20, 12, 22], [14, 25, 17, 27]]


def test_rle_of_a_huge_frame_takes_less_memory_than_one_full_mask():
    height, width = 6000, 8400
    masks = np.full((5, 64, 64), 255, np.uint8)
    detections = detections_of([[0, 0, width, height - 1]] * 5, masks, (height, width))
    tracemalloc.start()
    rles = detections.rles()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert coco.area(rles).tolist() == [(height - 1) * width] * 5
    assert peak < height * width / 4


def test_drawing_tints_the_mask_and_leaves_the_frame_alone():
    frame, mask = np.zeros((200, 300, 3), np.uint8), np.zeros((1, 2, 2), np.uint8)
    mask[0, :, 0] = 255
    points = np.float32([[[20, 150, 0.9], [40, 150, 0.1]]])
    drawn = detections_of([[100, 50, 200, 150]], mask, (200, 300), keypoints=points).draw(frame).any(axis=2)
    assert not frame.any()
    assert drawn[100, [90, 100, 120, 180, 199]].tolist() == [False, True, True, False, True]
    assert drawn[45, 105], "the label sits above the box"
    assert drawn[150, [20, 40]].tolist() == [True, False]


def test_drawing_copes_with_empty_and_tiny_boxes_at_the_edges():
    for found in random_detections(2, 7):
        drawn = found.draw(np.zeros((*SIZE_HW, 3), np.uint8))
        assert drawn.any()


def test_masks_on_a_huge_frame_stay_in_their_place(monkeypatch):
    found = random_detections(3, 4)[5:9]
    found = replace(found, boxes_xyxy=found.boxes_xyxy * 9, size_hw=(407, 551))
    frame = np.zeros((*found.size_hw, 3), np.uint8)
    exact = found.draw(frame)
    monkeypatch.setattr(_drawing, "MASK_PIXELS", 30_000)
    assert 0 < (found.draw(frame) != exact).any(axis=2).mean() < 0.02


def drawn_with(label):
    found = detections_of([[10, 60, 90, 90]], size_hw=(100, 200))
    return replace(found, labels=np.array([label], object)).draw(np.zeros((100, 200, 3), np.uint8))


def test_a_label_that_no_font_has_is_drawn_as_its_class_id():
    assert np.array_equal(drawn_with("\U0010fffd"), drawn_with("#0"))


@pytest.mark.skipif(not _tags._installed_fonts(), reason="needs a system font")
def test_labels_beyond_ascii_are_drawn_with_their_own_letters():
    assert len({drawn_with(label).tobytes() for label in ("ώμος", "ζώνη", "#0")}) == 3


def test_a_notebook_shows_the_frame_without_keeping_it_alive():
    frame = np.full((*SIZE_HW, 3), 200, np.uint8)
    (found,) = unpack(response([1]), INFO, [SIZE_HW], [frame])
    assert np.array_equal(Image.open(io.BytesIO(found[:]._repr_png_())), found.draw(frame))
    assert pickle.loads(pickle.dumps(found)).rles() == found.rles()
    del frame
    gc.collect()
    assert Image.open(io.BytesIO(found._repr_png_())).getpixel((60, 44)) == (64, 64, 64)


@pytest.mark.parametrize("count", [0, 3])
def test_supervision_gets_the_same_objects(count):
    pytest.importorskip("supervision")
    ours = random_detections(0, 7)[:count]
    theirs = ours.to_supervision()
    assert np.array_equal(theirs.xyxy, ours.boxes_xyxy)
    assert np.array_equal(theirs.mask, ours.full_masks())
    assert theirs["class_name"].tolist() == ours.labels.tolist()
    assert ours.to_supervision(masks=False).mask is None
