"""Under Triton's default flags, a full CUDA pool gives a request its own answer or an error."""

import numpy as np
import pytest

from boxcar_build import build
from support.stock import frames, plain_triton, stock_client
from support.toy import write_toy_model

SIDE, MAX_BATCH = 640, 16
"""A full batch's pixels take 75 MiB between two steps, and the default pool holds 64."""


def marked_frames(request, count):
    """Each has one patch, whose colour and row tell its request, and whose column tells its frame."""
    batch = np.zeros((count, SIDE, SIDE, 3), np.uint8)
    corners = [(8 + 32 * index, 8 + 16 * request) for index in range(count)]
    for frame, (x, y) in zip(batch, corners, strict=True):
        frame[y : y + 8, x : x + 8, request % 3] = 255
    return batch, [[[x - 2, y - 2, x + 10, y + 10]] for x, y in corners]


@pytest.mark.gpu
def test_an_ensemble_whose_pool_is_too_small_gives_no_wrong_answer(tmp_path):
    model = write_toy_model(tmp_path / "large.onnx", size=SIDE)
    limits = {"max_batch": MAX_BATCH}
    build(model, tmp_path / "models", topology="ensemble", device="gpu", precision="fp32", limits=limits)
    requests = [marked_frames(number, (MAX_BATCH, 1, 2, 3, 4)[number % 5]) for number in range(30)]
    with plain_triton(tmp_path / "models", tmp_path) as server, stock_client(server) as client:
        futures = [frames(client, *batch) for batch, _ in requests]
        errors = [str(error) for future in futures if (error := future.exception())]
        futures[1] = frames(client, *requests[1][0])
        assert futures[1].exception() is None, "A request that fits must be answered afterwards."
    print(f"{len(errors)} of {len(requests)} requests were refused")
    assert errors
    assert all("CUDA memory pool is full" in error for error in errors), errors
    for number, (future, (_, boxes)) in enumerate(zip(futures, requests, strict=True)):
        if not future.exception():
            assert future.result()["detection_classes"].tolist() == [[number % 3]] * len(boxes)
            np.testing.assert_allclose(future.result()["detection_boxes"], boxes, atol=0.1)
