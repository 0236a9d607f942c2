import numpy as np
import pytest

from boxcar_server.ops.nms import nms
from boxcar_server.ops.table import Flag
from support.ops import make_candidates, make_table, on_gpu, random_boxes

A, SHIFTED, HALF, APART = [0, 0, 10, 10], [1, 1, 11, 11], [0, 0, 10, 5], [20, 20, 30, 30]
CHAIN = [[3 * i, 0, 3 * i + 10, 10] for i in range(600)]  # each overlaps only the next enough


def kept_by(run, boxes, classes=0, *, room=300, suppress=True, **rules):
    kept = run(
        nms,
        make_candidates((boxes, classes)),
        make_table(most=rules.pop("most", room), **rules),
        room=room,
        suppress=suppress,
    )
    assert (kept.indices[0, kept.counts[0] :] == -1).all()
    return kept.indices[0, : kept.counts[0]].tolist()


@pytest.mark.parametrize(
    ("boxes", "classes", "rules", "expected"),
    [
        ([], 0, {}, []),
        ([A], 0, {}, [0]),
        ([A, SHIFTED, APART], 0, {}, [0, 2]),
        ([A, SHIFTED], [0, 1], {}, [0, 1]),
        ([A, SHIFTED], [0, 1], {"flags": Flag.CLASS_AGNOSTIC}, [0]),
        ([A, SHIFTED], [-1, 0], {"flags": Flag.CLASS_AGNOSTIC}, [1]),
        ([A, HALF], 0, {"iou": 0.5}, [0, 1]),
        ([A, HALF], 0, {"iou": 0.499}, [0]),
        ([A, APART], 0, {"iou": 0}, [0, 1]),
        ([A, A], 0, {"iou": 1}, [0, 1]),
        ([A, A], 0, {"suppress": False}, [0, 1]),
        ([A, SHIFTED], 0, {"iou": 0.69}, [0, 1]),
        ([A, SHIFTED], 0, {"iou": 0.69, "flags": Flag.PLUS_ONE}, [0]),
        ([[5, 5, 5, 5], [5, 5, 5, 5]], 0, {}, [0, 1]),
        ([A, SHIFTED, APART], [0, 1, 2], {"most": 2}, [0, 1]),
        ([A], 0, {"most": -5}, []),
        (CHAIN, 0, {}, list(range(0, 600, 2))),
    ],
)
def test_known_answers(run, boxes, classes, rules, expected):
    assert kept_by(run, boxes, classes, **rules) == expected


def test_a_crowd_of_8000_all_survive(run):
    corners = np.mgrid[:80, :100].reshape(2, -1).T * 5
    assert kept_by(run, np.hstack([corners, corners + 4]), room=8000) == list(range(8000))


@pytest.mark.gpu
@pytest.mark.parametrize("room", [1, 300, 8000])
def test_kernel_equals_twin(rng, room):
    counts = [0, 1, 31, 1023, 1024, 1025, 5121, 8000]
    candidates = make_candidates(*((random_boxes(rng, n), rng.integers(-1, 4, n)) for n in counts))
    table = np.vstack(
        [make_table(iou=rng.uniform(0.1, 0.8), most=room, flags=rng.choice([0, 1, 4])) for _ in counts]
    )
    expected = nms(candidates, table, room=room)
    for _ in range(2):
        np.testing.assert_equal(on_gpu(nms, candidates, table, room=room), expected)


@pytest.mark.oracle
@pytest.mark.parametrize("threshold", [0.25, 0.5, 0.75])
def test_equals_torchvision(run, rng, threshold):
    import torch
    from torchvision.ops import batched_nms

    boxes, classes = random_boxes(rng, 3000), rng.integers(0, 5, 3000)
    expected = batched_nms(torch.tensor(boxes), torch.linspace(1, 0, 3000), torch.tensor(classes), threshold)
    assert 100 < len(expected) < 3000
    assert kept_by(run, boxes, classes, room=3000, iou=threshold) == expected.tolist()
