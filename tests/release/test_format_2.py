"""format_2/ holds what the second release read and wrote. Never regenerate it: every release must take it.

Its repository has the toy model as an ensemble, the same model fused and with a hand edit, and the Mask R-CNN
of format_1/, upgraded. Their model files are gone.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from boxcar import Client
from boxcar_build import build, serve
from boxcar_build.repository.folders import network_folder
from boxcar_cli.tools.doctor import check_repository
from boxcar_server.detector import Detector
from boxcar_server.spec.file import read_spec, read_spec_file
from support.answers import assert_is_answer_to, encode, numbered_frame
from support.repositories import contents, edit
from support.stock import plain_triton, stock_client, submit, tensor
from support.toy import toy_box, toy_frame, write_toy_model

FIXTURES = Path(__file__).with_name("format_2")


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(FIXTURES / "repository", tmp_path / "repository")


@pytest.mark.parametrize("alone", [False, True], ids=["boxcar serve", "Triton alone"])
def test_every_detector_answers(repository, tmp_path, alone):
    frame = numbered_frame(7, scale=2)
    pixels_nchw = toy_frame((2, 3, 1, 1.0)).transpose(2, 0, 1)[None] / np.float32(255)
    with plain_triton(repository, tmp_path) if alone else serve(repository) as server:
        with Client(server.grpc_url) as client:
            for found in client.detect_batch([frame, encode(frame)]):
                assert_is_answer_to(7, found, scale=2)
        with Client(server.grpc_url, name="edited") as client:
            assert list(client.detect(toy_frame((1, 1, 0, 0.9), (4, 4, 1, 0.4))).labels) == ["red"]
        with Client(server.grpc_url, name="rcnn") as client:
            best = client.detect(skimage.data.astronaut())[:3]
        with stock_client(server) as client:
            outputs = submit(client, "detector_batched_nms", [tensor("input", pixels_nchw)]).result()
    np.testing.assert_allclose(best.scores, [0.7821, 0.7304, 0.7044], atol=0.002)
    np.testing.assert_allclose(outputs["nmsed_boxes"][0, 0], toy_box(2, 3), atol=0.01)
    assert contents(repository) == contents(FIXTURES / "repository")


@pytest.mark.parametrize("name", ["detector", "edited", "rcnn"])
def test_a_rebuild_in_place_keeps_every_value_and_its_origin(repository, name):
    before = read_spec_file(file := repository / name / "boxcar.yaml")
    assert build(file, repository) == before.spec == read_spec(file)
    assert read_spec_file(file).origins.items() >= before.origins.items()


def test_the_record_still_tells_the_settings_from_the_rest(repository, tmp_path):
    retrained = write_toy_model(tmp_path / "retrained.onnx", labels=("c", "b", "a"))
    edit(file := repository / "edited" / "boxcar.yaml", "/models/toy-seg.onnx", str(retrained))
    spec = build(file, repository)
    assert (spec.labels, spec.limits.max_batch, spec.defaults.score_threshold) == (("c", "b", "a"), 4, 0.5)
    assert "# fewer false alarms" in file.read_text()


def test_doctor_finds_no_fault():
    assert {finding.level for finding in check_repository(FIXTURES / "repository")} == {"ok"}


def test_a_typed_spec_keeps_its_meaning(toy_model, tmp_path):
    frame = toy_frame((1, 1, 0, 0.9), (4, 4, 1, 0.4), (6, 6, 2, 0.4))
    shutil.copy(toy_model, tmp_path / "toy-seg.onnx")
    (tmp_path / "photos").mkdir()
    Image.fromarray(frame).save(tmp_path / "photos" / "one.png")
    spec = build(shutil.copy(FIXTURES / "boxcar.yaml", tmp_path), tmp_path / "out")
    found = Detector(spec, network_folder(tmp_path / "out", spec)).detect([frame])
    # Red and blue change places. Only a cherry may score under 0.5.
    assert [spec.labels[each] for each in found["detection_classes"][0]] == ["plum", "cherry"]
    assert (spec.limits.pooled_batch, spec.limits.request_pixels, spec.serving.slots) == (4, 1_000_000, 1)
