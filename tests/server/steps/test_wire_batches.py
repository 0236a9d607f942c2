"""Outputs, padding and shared batches, through real Triton."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient import grpc

from boxcar_server import ticket
from support.operating import counted, wait_until
from support.stock import frames, frames_and_batches, submit, tensor
from support.toy import toy_box, toy_frame


def with_objects(count, scale=1):
    """Scores fall with the cell's number."""
    return toy_frame(
        *((cell // 8, cell % 8, cell % 3, 0.95 - cell / 100) for cell in range(count)), scale=scale
    )


def assert_objects(outputs, counts, scale=1):
    rows = max(1, *counts)
    assert outputs["num_detections"].tolist() == [[count] for count in counts]
    assert outputs["detection_masks"].shape == (len(counts), rows, 64, 64)
    for frame, count in enumerate(counts):
        boxes = [toy_box(cell // 8, cell % 8, scale=scale) for cell in range(count)]
        np.testing.assert_allclose(
            outputs["detection_boxes"][frame], boxes + [[0] * 4] * (rows - count), atol=0.01
        )
        assert outputs["detection_classes"][frame].tolist() == [c % 3 for c in range(count)] + [-1] * (
            rows - count
        )
        assert (outputs["detection_masks"][frame, :count, 32, 32] > 200).all()
        assert not outputs["detection_scores"][frame, count:].any()
        assert not outputs["detection_masks"][frame, count:].any()


def test_types_are_those_of_the_contract(stock):
    assert {name: array.dtype.name for name, array in frames(stock, with_objects(1)).result().items()} == {
        "num_detections": "int32",
        "detection_boxes": "float32",
        "detection_scores": "float32",
        "detection_classes": "int32",
        "detection_masks": "uint8",
    }


def test_only_the_outputs_asked_for_are_sent(stock):
    assert list(frames(stock, with_objects(1), outputs=["detection_boxes"]).result()) == ["detection_boxes"]


def test_a_step_survives_being_asked_for_one_of_its_outputs(stock):
    """Under Python 3.12, Triton 2.51 crashes if it has to drop an output from a late response."""
    step, output = "detector_fused", "num_detections"
    if not stock.is_model_ready(step):
        step, output = "detector_preprocess", ticket.NAME
    images = tensor("images", np.stack([with_objects(1)] * 2))
    answer = submit(stock, step, [images], outputs=[output]).result()
    assert {name: len(array) for name, array in answer.items()} == {output: 2}


@pytest.mark.parametrize("counts", [[2, 0, 1], [0, 0, 0], [0]])
def test_frames_with_nothing_in_them_succeed(stock, counts):
    assert_objects(frames(stock, *map(with_objects, counts)).result(), counts)


def test_padding_holds_nothing_from_earlier_requests(stock):
    for counts in ([50], [1], [0], [50, 50], [1, 40], [40, 0]):
        assert_objects(frames(stock, *map(with_objects, counts)).result(), counts)


def test_requests_of_mixed_sizes_share_batches_and_keep_their_own_answers(stock):
    rng, before = np.random.default_rng(3), frames_and_batches(stock)
    for _ in range(3):
        requests = [part.tolist() for part in np.split(rng.permutation(8), [1, 4])]
        sent = [
            frames(stock, *(with_objects(count, scale) for count in counts))
            for scale, counts in enumerate(requests, 1)
        ]
        for scale, (counts, future) in enumerate(zip(requests, sent, strict=True), 1):
            assert_objects(future.result(), counts, scale)
    wait_until(lambda: (frames_and_batches(stock) - before)[0] >= 24)  # Triton may count after the answer.
    run, batches = frames_and_batches(stock) - before
    assert run == 24
    assert batches < 9


def test_sixteen_clients_each_get_their_own_answers(server):
    def converse(number):
        with grpc.InferenceServerClient(server.grpc_url.removeprefix("grpc://")) as client:
            for _ in range(10):
                assert_objects(
                    frames(client, with_objects(number, 1 + number % 3)).result(), [number], 1 + number % 3
                )

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(converse, range(16)))


def test_the_candidate_cap_keeps_the_best_and_is_counted(served, toy_model):
    capped = served(toy_model, limits={"max_candidates": 5}, topology="fused")
    with grpc.InferenceServerClient(capped.grpc_url.removeprefix("grpc://")) as client:
        assert_objects(frames(client, *map(with_objects, [30, 5, 6])).result(), [5, 5, 5])
    wait_until(lambda: counted(capped, "boxcar_detections_total") == 15)
    wait_until(lambda: counted(capped, "boxcar_candidate_cap_hits_total"))
    assert counted(capped, "boxcar_candidate_cap_hits_total") == 2
