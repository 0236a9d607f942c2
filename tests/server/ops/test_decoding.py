"""From a head to kept boxes: the score filter, top-k, box decoding, NMS and the way back to the frame."""

import numpy as np
import pytest

from boxcar.contract.geometry import Canvas
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.collect import collect
from boxcar_server.ops.head import Head
from boxcar_server.ops.nms import nms
from boxcar_server.ops.scores import filter_scores
from boxcar_server.ops.table import Flag
from boxcar_server.ops.top_k import top_k
from support.ops import make_table, on_gpu, random_boxes

BOXES = [[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]]


def detect(head, table, *, classes=None, cap=32768, **decoding):
    classes = classes or head.scores.shape[2]
    best = top_k(filter_scores(head, table, class_count=classes), k=cap)
    candidates = decode_boxes(head, best, table, class_count=classes, **decoding)
    return collect(candidates, nms(candidates, table, room=300), table, head=head)


def one_frame(boxes, scores, dtype=np.float32, **options):
    return Head(np.array([boxes], dtype), np.array([scores], dtype), **{"box_format": "xyxy", **options})


def rows_and_classes(found, image=0):
    return list(zip(found.rows[image], found.classes[image], strict=True))[: found.counts[image]]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [(1, 1), (0, 0)]),
        ({"score": 0.5}, [(1, 1)]),
        ({"flags": Flag.MULTI_LABEL}, [(1, 1), (0, 0), (0, 1), (1, 0)]),
        ({"wanted": [True, False]}, [(0, 0)]),
        ({"wanted": [True, False], "most": 1}, [(0, 0)]),
        ({"wanted": [True, False], "flags": Flag.MULTI_LABEL}, [(0, 0), (1, 0)]),
    ],
)
def test_score_filter(run, rules, expected):
    head = one_frame(BOXES, [[0.5, 0.5], [0.3, 0.9], [np.nan, 0.25]])
    assert rows_and_classes(run(detect, head, make_table(**{"wanted": [True] * 2, **rules}))) == expected


def test_the_cap_keeps_the_best_scores(run):
    found = run(detect, one_frame(BOXES, [[0.5], [0.9], [0.7]]), make_table(), cap=2)
    assert rows_and_classes(found) == [(1, 0), (2, 0)]


def test_large_fp16_boxes_still_suppress(run):
    head = one_frame([[0, 0, 300, 300], [10, 10, 310, 310]], [[0.9], [0.8]], np.float16)
    assert rows_and_classes(run(detect, head, make_table(iou=0.5))) == [(0, 0)]


def test_a_tie_keeps_the_lowest_index_in_every_batch_position(run):
    boxes = np.tile(np.array([[0, 0, 10, 10], [0, 0, 10, 10.1], [0.1, 0, 10, 10]], np.float32), (8, 1, 1))
    found = run(detect, Head(boxes, np.ones((8, 3, 1), np.float32), "xyxy"), make_table(8, iou=0.2))
    assert [rows_and_classes(found, image) for image in range(8)] == [[(0, 0)]] * 8


def test_boxes_that_are_not_finite_are_dropped(run):
    head = one_frame([[0, 0, np.inf, 5], [np.nan, 0, 5, 5], [9, 8, 1, 2]], [[0.9], [0.8], [0.7]])
    found = run(detect, head, make_table())
    assert found.counts[0] == 1
    np.testing.assert_allclose(found.boxes_xyxy[0, 0], [1, 2, 9, 8], atol=1e-4)


def test_boxes_map_back_through_the_pad_that_was_applied(run):
    table = make_table(size=(1571, 3775), canvas=Canvas(1280, 1280))
    found = run(detect, one_frame([[-5, 373, 640, 906], [0, 374, 1, 905]], [[0.9], [0.8]]), table)
    np.testing.assert_allclose(found.boxes_xyxy[0, 0], [0, 0, 1887.5, 1571], atol=1e-3)
    np.testing.assert_allclose(found.boxes_xyxy[0, 1, 1::2], [1571 / 533, 1571 - 1571 / 533], atol=1e-3)


def test_anchors_softmax_and_background(run):
    head = one_frame(
        [[1, -1, 0, 5 * np.log(2)]],
        [[np.log(6), 0, np.log(3)]],
        anchors_cxcywh=np.array([[0.5, 0.5, 0.2, 0.1]], np.float32),
        variances=(0.1, 0.1, 0.2, 0.2),
        box_scale_xy=(100.0, 200.0),
        activation="softmax",
        background=0,
    )
    found = run(detect, head, make_table(wanted=[True] * 3))
    assert rows_and_classes(found) == [(0, 2)]
    np.testing.assert_allclose(
        [*found.boxes_xyxy[0, 0], found.scores[0, 0]], [42, 78, 62, 118, 0.3], rtol=1e-5
    )


@pytest.mark.parametrize(
    "sides",
    [[1, 0.5, 2, 1.5], np.log([1, 2, 1, 3, 0.001, 1, 1e-9, 1e-9, 9, 1e-9, 1, 1]) + 80],
    ids=["plain", "bins"],
)
def test_sides_and_landmarks_are_measured_from_their_anchor(run, sides):
    anchors, landmarks = np.float32([[100, 200, 16, 8]]), np.float32([[[0.5, -1, 0, 2]]])
    head = one_frame([sides], [[0.9]], anchors_cxcywh=anchors, distances=True, landmarks=landmarks)
    found = run(detect, head, make_table())
    np.testing.assert_allclose(found.boxes_xyxy[0, 0], [84, 196, 132, 212], atol=0.01)
    np.testing.assert_allclose(found.keypoints[0, 0], [[108, 192, 1], [100, 216, 1]], atol=1e-4)


def random_head(rng, kind, dtype, channels_first):
    frames, rows, classes = 4, 700, 37

    def laid_out(array):
        array = array.astype(dtype)
        return np.ascontiguousarray(array.swapaxes(1, 2)).swapaxes(1, 2) if channels_first else array

    boxes = laid_out(random_boxes(rng, frames * rows).reshape(frames, rows, 4))
    scores = rng.random((frames, rows, classes)) ** 20
    scores[rng.random(scores.shape) < 0.001] = np.nan
    scores, logits = laid_out(scores), laid_out(rng.normal(-2, 2, (frames, rows, classes)))
    column = laid_out(rng.random((frames, rows, 1)))
    if kind == "pose":
        return Head(boxes, scores, keypoints=laid_out(rng.uniform(-50, 700, (frames, rows, 15))))
    if kind == "objectness":
        return Head(boxes, logits, "yxyx", activation="sigmoid", objectness=column)
    if kind == "final rows":
        return Head(boxes, column, "xyxy", class_ids=laid_out(rng.integers(-1, 40, (frames, rows, 1))))
    if kind in ("sides", "bins"):
        sides = laid_out(rng.normal(2, 3, (frames, rows, 4 if kind == "sides" else 44)))
        anchors = np.hstack([rng.uniform(0, 640, (rows, 2)), rng.choice([8, 16], (rows, 2))]).astype(
            np.float32
        )
        landmarks = laid_out(rng.normal(size=(frames, rows, 10)))
        return Head(sides, scores, anchors_cxcywh=anchors, distances=True, landmarks=landmarks)
    if kind == "anchors":
        offsets, anchors = laid_out(rng.normal(size=boxes.shape)), random_boxes(rng, rows)
        options = {"variances": (0.1, 0.1, 0.2, 0.2), "box_scale_xy": (0.5, 0.75)}
        return Head(offsets, logits, anchors_cxcywh=anchors, activation="softmax", background=36, **options)
    return Head(
        rng.normal(size=(frames, rows, classes, 4)).astype(dtype),
        logits,
        proposals_xyxy=random_boxes(rng, frames * rows).reshape(frames, rows, 4),
        row_counts=np.array([700, 0, 333, 1], np.int32),
        max_log_size=1.0,
        activation="softmax",
        background=0,
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "channels_first"), [(np.float16, True), (np.float32, False)])
@pytest.mark.parametrize(
    "kind", ["pose", "objectness", "final rows", "anchors", "sides", "bins", "proposals"]
)
def test_kernels_equal_twins_exactly(rng, kind, dtype, channels_first):
    head, wanted = random_head(rng, kind, dtype, channels_first), rng.random(37) < 0.8
    table = np.vstack(
        [
            make_table(score=0.05, flags=Flag.MULTI_LABEL, wanted=wanted, size=(333, 1000)),
            make_table(score=0.5, flags=Flag.UNCLIPPED | Flag.NORMALIZED, wanted=wanted),
            make_table(score=0.2, most=50, wanted=wanted, size=(481, 77)),
            np.zeros_like(make_table(wanted=wanted)),
        ]
    )
    options = {"classes": 37, "cap": 2000, "clip": kind == "proposals", "min_size": 2.0}
    expected = detect(head, table, **options)
    assert expected.counts[0] > 100
    np.testing.assert_equal(on_gpu(detect, head, table, **options), expected)
