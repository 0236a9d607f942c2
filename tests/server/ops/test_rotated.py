import math

import numpy as np
import pytest

from boxcar.contract import rotated
from boxcar.contract.geometry import Canvas
from boxcar_server.ops.collect import collect
from boxcar_server.ops.head import Head
from boxcar_server.ops.rotated_nms import rotated_nms
from boxcar_server.ops.table import Flag
from support.ops import make_candidates, make_table, on_cpu, on_gpu

PI = math.pi
BAR, SQUARE, NEEDLE = [50, 50, 40, 10], [50, 50, 20, 20], [300, 300, 600, 0.01]
ROW = [[50 + 4 * i, 50, 20, 20, 0] for i in range(200)]  # Each overlaps only the next enough.


def inputs_of(*frames):
    """Each frame is (boxes_cxcywha, classes), best first."""
    boxes = [np.float32(each).reshape(-1, 5) for each, _ in frames]
    corners = [np.hstack([b[:, :2] - b[:, 2:4] / 2, b[:, :2] + b[:, 2:4] / 2]) for b in boxes]
    candidates = make_candidates(*zip(corners, (classes for _, classes in frames), strict=True))
    angles = np.zeros((*candidates.rows.shape, 1), np.float32)
    for image, each in enumerate(boxes):
        angles[image, : len(each), 0] = each[:, 4]
    return candidates, angles


def kept_by(run, boxes, classes=0, *, iou=0.7, most=300, suppress=True, **rules):
    table = make_table(iou=iou, most=most, **rules)
    kept = run(rotated_nms, *inputs_of((boxes, classes)), table, room=most, suppress=suppress)
    return kept.indices[0, : kept.counts[0]].tolist()


def crowd(rng, count):
    """Clusters of bars, squares and needles, with exact copies and angles that are whole turns apart."""
    objects = rng.uniform([0, 0, 5, 5, -PI], [640, 640, 150, 150, PI], (count // 12 + 1, 5))
    objects[::3, 3], objects[1::3, 3] = objects[::3, 2], objects[1::3, 2] / 300
    boxes = objects[rng.integers(len(objects), size=count)]
    boxes[:, 2:4] *= rng.uniform(0.8, 1.2, (count, 1))
    boxes[:, :2] += rng.normal(0, 0.15, (count, 2)) * boxes[:, 2:4].min(axis=1, keepdims=True)
    boxes[:, 4] += rng.integers(-2, 3, count) * PI + rng.normal(0, 0.003, count)
    boxes[count // 2 :: 9] = boxes[: len(boxes[count // 2 :: 9])]
    boxes[:, :4] = np.round(boxes[:, :4] * 256) / 256  # Corners then hold the centre and size exactly.
    return boxes.astype(np.float32)


def textbook_prob_iou(boxes):
    """From the Bhattacharyya distance between Gaussians, with matrices, in double precision."""
    boxes = boxes.astype(np.float64)
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * boxes[:, None, 2:4]
    each = axes @ axes.transpose(0, 2, 1) / 12
    mean, apart = (each[:, None] + each) / 2, boxes[:, None, :2] - boxes[:, :2]
    distance = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(mean), apart) / 8
    distance += np.log(np.linalg.det(mean) / np.sqrt(np.outer(*[np.linalg.det(each)] * 2))) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(min=0)))


@pytest.mark.parametrize(
    ("boxes", "classes", "rules", "expected"),
    [
        ([], 0, {}, []),
        ([[*BAR, 1]] * 3, 0, {}, [0]),
        ([[*BAR, 1]] * 2, 0, {"iou": 1}, [0, 1]),
        ([[*BAR, 1]] * 2, 0, {"suppress": False}, [0, 1]),
        ([[*BAR, 1]] * 2, [0, 1], {}, [0, 1]),
        ([[*BAR, 1]] * 2, [0, 1], {"class_agnostic": True}, [0]),
        ([[*BAR, 1]] * 2, [-1, 1], {"class_agnostic": True}, [1]),
        ([[*BAR, PI / 4], [*BAR, -PI / 4]], 0, {}, [0, 1]),
        ([[*BAR, -PI / 4], [*BAR, 3 * PI / 4], [*BAR, 20 * PI - PI / 4]], 0, {}, [0]),
        ([[*BAR, 0], [50, 50, 10, 40, PI / 2]], 0, {}, [0]),
        ([[*SQUARE, 0], [*SQUARE, PI / 4]], 0, {}, [0]),
        ([[*NEEDLE, 0.7], [*NEEDLE, 0.7], [*NEEDLE, 0.701]], 0, {}, [0, 2]),
        ([[5, 5, 0, 0, 0]] * 2, 0, {}, [0, 1]),
        ([[*BAR, np.nan], [*BAR, np.inf], [*BAR, 0]], 0, {}, [2]),
        ([[*BAR, np.nan], [*BAR, 0]], 0, {"suppress": False}, [1]),
        ([[*SQUARE, 0], [500, 50, 20, 20, 0]], 0, {"iou": 0}, [0, 1]),
        (ROW, 0, {}, [0]),
        (ROW, 0, {"iou": 0.8, "most": 3}, [0, 1, 2]),
    ],
)
def test_known_answers(run, boxes, classes, rules, expected):
    assert kept_by(run, boxes, classes, **rules) == expected


@pytest.mark.parametrize("threshold", [0.1, 0.45, 0.7, 0.9])
def test_equals_the_textbook_formula(run, rng, threshold):
    boxes, classes = crowd(rng, 600), rng.integers(0, 2, 600)
    beaten = np.triu((textbook_prob_iou(boxes) > threshold) & (classes[:, None] == classes), 1).any(axis=0)
    assert 10 < beaten.sum() < 590
    assert kept_by(run, boxes, classes, iou=threshold, most=600) == np.flatnonzero(~beaten).tolist()


def test_prob_iou_equals_the_textbook_formula(rng):
    boxes = crowd(rng, 100)
    np.testing.assert_allclose(rotated.prob_iou(boxes[:, None], boxes), textbook_prob_iou(boxes), atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("room", [1, 300, 4000])
def test_kernel_equals_twin(rng, room):
    counts = [0, 1, 63, 64, 65, 1025, 4000]
    inputs = inputs_of(*((crowd(rng, count), rng.integers(-1, 3, count)) for count in counts))
    table = np.vstack([make_table(iou=rng.uniform(), most=room, flags=rng.choice(2)) for _ in counts])
    expected = rotated_nms(*inputs, table, room=room)
    np.testing.assert_equal(on_gpu(rotated_nms, *inputs, table, room=room), expected)


def collected(run, boxes, **rules):
    def operator(candidates, angles, table):
        kept = rotated_nms(candidates, angles, table, room=len(boxes) + 1, suppress=False)
        return collect(candidates, kept, table, head=Head(None, None, angles=angles))

    return run(operator, *inputs_of((boxes, 0)), make_table(**rules))


def test_boxes_reach_the_whole_frame_and_only_the_upright_one_is_clipped(run):
    found = collected(run, [[320, 170, 100, 20, PI / 2]], size=(1000, 2000), roi=(100, 50, 1380, 690))
    np.testing.assert_allclose(found.boxes_cxcywha[0], [[740, 70, 200, 40, PI / 2], [0] * 5], atol=1e-4)
    np.testing.assert_allclose(found.boxes_xyxy[0], [[720, 50, 760, 170], [0] * 4], atol=1e-4)


def test_a_stretched_frame_keeps_the_long_axis(run):
    boxes = [[320, 320, 100 * 2**0.5, 2, PI / 4], [320, 320, 2, 100 * 2**0.5, -PI / 4]]
    found = collected(run, boxes, size=(1920, 2560), canvas=Canvas(640, 640, "stretch"))
    thickness, slope = 100 * 2**0.5 * 2 * 12 / 500, math.atan2(3, 4)
    expected = [[1280, 960, 500, thickness, slope], [1280, 960, thickness, 500, slope - PI / 2]]
    np.testing.assert_allclose(found.boxes_cxcywha[0, :2], expected, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [0, Flag.UNCLIPPED | Flag.NORMALIZED])
def test_collecting_equals_its_twin(rng, flags):
    boxes = crowd(rng, 200)
    ours, expected = (collected(run, boxes, size=(333, 1001), flags=flags) for run in (on_gpu, on_cpu))
    np.testing.assert_allclose(ours.boxes_cxcywha, expected.boxes_cxcywha, atol=1e-3)
    np.testing.assert_allclose(ours.boxes_xyxy, expected.boxes_xyxy, atol=1e-3)
