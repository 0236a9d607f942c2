"""format_1/ holds what the first release read and wrote. Never regenerate it: every release must take it.

Its repository has the toy model as an ensemble and a seeded Mask R-CNN. Their model files are gone.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data

from boxcar import Client, InvalidInputError
from boxcar_build import build, serve
from boxcar_server.spec.file import read_spec
from support.answers import assert_is_answer_to, encode, numbered_frame
from support.commands import run_boxcar
from support.repositories import contents, edit
from support.stock import plain_triton, stock_client, submit, tensor
from support.toy import toy_box, toy_frame

FIXTURES = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module", params=["as stored", "on Triton alone", "upgraded"])
def server(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("first")
    repository = shutil.copytree(FIXTURES / "repository", scratch / "repository")
    if request.param == "upgraded":
        for file in (repository / name / "boxcar.yaml" for name in ("detector", "rcnn")):
            stored = read_spec(file)
            assert build(file, repository) == stored and "format_version: 2" in file.read_text()
    before = contents(repository)
    with plain_triton(repository, scratch) if "alone" in request.param else serve(repository) as server:
        yield server
    assert contents(repository) == before


def test_the_ensemble_answers(server):
    frame = numbered_frame(7, scale=2)
    with Client(server.grpc_url) as client:
        for found in client.detect_batch([frame, encode(frame)]):
            assert_is_answer_to(7, found, scale=2)
            assert found.full_masks()[0][frame.any(axis=-1)].mean() > 0.9


def test_the_drop_in_answers(server):
    pixels_nchw = toy_frame((2, 3, 1, 1.0)).transpose(2, 0, 1)[None] / np.float32(255)
    with stock_client(server) as client:
        outputs = submit(client, "detector_batched_nms", [tensor("input", pixels_nchw)]).result()
    assert outputs["num_detections"].tolist() == [[1]]
    np.testing.assert_allclose(outputs["nmsed_boxes"][0, 0], toy_box(2, 3), atol=0.01)


def test_the_rcnn_answers_as_torchvision_did(server):
    with Client(server.grpc_url, name="rcnn") as client:
        best = client.detect(skimage.data.astronaut())[:3]
    assert best.class_ids.tolist() == [1, 1, 1]
    np.testing.assert_allclose(best.scores, [0.7821, 0.7304, 0.7044], atol=0.002)
    boxes_xyxy = [[456.6, 458.7, 501.7, 511.1], [479.1, 347.7, 512, 454.9], [492.9, 343, 512, 403.2]]
    np.testing.assert_allclose(best.boxes_xyxy, boxes_xyxy, atol=0.5)
    np.testing.assert_allclose(best.full_masks().sum(axis=(1, 2)), [721, 2850, 886], rtol=0.05)


def test_doctor_finds_no_fault():
    done = run_boxcar("doctor", FIXTURES / "repository")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "edited" not in done.stdout


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("detector_backbone/config.pbtxt", "count: 2", "count: 4"),
        ("detector_backbone/config.pbtxt", "max_queue_size: 64", "max_queue_size: 8"),
        ("detector/config.pbtxt", "max_batch_size: 8", "max_batch_size: 8  # enough"),
        ("detector/config.pbtxt", "max_batch_size: 8", "max_batch_size: 8\nresponse_cache { enable: true }"),
        ("detector_preprocess/1/model.py", "from", "import mine\nfrom"),
    ],
)
def test_an_upgrade_loses_no_edited_file(tmp_path, path, old, new):
    repository = shutil.copytree(FIXTURES / "repository", tmp_path / "repository")
    edit(repository / path, old, new)
    with pytest.raises(InvalidInputError, match=f"{path} is in the way"):
        build(repository / "detector" / "boxcar.yaml", repository)


def test_a_typed_spec_keeps_its_meaning(toy_model, tmp_path):
    shutil.copy(toy_model, tmp_path / "toy-seg.onnx")
    spec_file = shutil.copy(FIXTURES / "boxcar.yaml", tmp_path)
    with serve(spec_file) as server, Client(server.grpc_url, name="typed") as client:
        found = client.detect(toy_frame((1, 1, 0, 0.9), (4, 4, 1, 0.4)))
    assert list(found.labels) == ["plum"]  # red, seen as BGR; the green patch scores too little
    assert found.box_masks.shape == (1, 32, 32)
