import queue
import shutil

import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.grpc.model_config_pb2 import TYPE_FP16, ModelInstanceGroup
from tritonclient.utils import InferenceServerException

from boxcar import InvalidInputError
from boxcar.contract.wire import info_from_json
from boxcar_build import build
from boxcar_build.engines import hardware
from boxcar_build.repository.folders import detector_files
from boxcar_build.repository.publishing import Destination
from boxcar_build.repository.spec_text import text_for_user
from boxcar_build.repository.step_configs import cuda_pool_bytes
from boxcar_server.spec.file import read_spec_file
from support import ROOT
from support.repositories import config_of, contents
from support.toy import toy_frame

CHECKED_IN = ROOT / "model_repository"
ODD_LABELS = ['"} platform: "x', "back\\slash 猫", "# ${HOME}"]
STEPS = ("detector_preprocess", "detector_backbone", "detector_postprocess")


@pytest.fixture
def for_a_gpu(monkeypatch, tmp_path):
    """Builds configs for the TensorRT backend, as a machine with no GPU does."""
    monkeypatch.setattr(hardware, "find_driver", lambda: None)
    return lambda model, **keys: build(model, tmp_path / "out", backend="tensorrt_plan", **keys)


def test_the_checked_in_repository_is_what_a_build_writes(data, for_a_gpu, tmp_path):
    """To update it, copy over it the folder that the failure names."""
    out, name = tmp_path / "out", "yolo26n-seg.onnx"
    source = shutil.copy(data / "models" / "yolo26n-seg-raw.onnx", tmp_path / name)
    spec = for_a_gpu(source).model_copy(update={"source": name})
    text = text_for_user(spec, read_spec_file(out / "detector" / "boxcar.yaml").origins, out)
    files = detector_files(spec) | {"detector/boxcar.yaml": text.encode()}  # all but the graph and this path
    written = {path for path, content in contents(out).items() if content is not None}
    assert written - set(files) == {"detector/boxcar.sha256", "detector_backbone/1/backbone.onnx"}
    Destination(out := tmp_path / "model_repository", "detector").publish(files)
    assert contents(CHECKED_IN) == contents(out), f"it differs from {out}"


def test_the_tensorrt_backbone_follows_the_spec_and_captures_no_graphs(toy_model, for_a_gpu, tmp_path):
    for_a_gpu(toy_model, limits={"max_batch": 5}, serving={"gpus": [1, 2], "instances": 4})
    config = config_of(tmp_path / "out", "detector_backbone")
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 5)
    assert {tensor.data_type for tensor in [*config.input, *config.output]} == {TYPE_FP16}
    assert not config.optimization.cuda.graphs
    for step in STEPS:
        first, rest = config_of(tmp_path / "out", step).instance_group
        assert (first.kind, first.count, first.gpus) == (ModelInstanceGroup.KIND_GPU, 1, [1, 2])
        assert (rest.kind, rest.count, rest.gpus) == (ModelInstanceGroup.KIND_GPU, 3, [1, 2])
        assert first.rate_limiter.priority < rest.rate_limiter.priority


def test_a_lone_instance_is_warned_of(toy_model, for_a_gpu, caplog):
    for_a_gpu(toy_model)
    assert "serving.instances" not in caplog.text
    for_a_gpu(toy_model, serving={"instances": 1})
    assert "serving.instances" in caplog.text


def test_an_ensemble_over_several_gpus_is_warned_of(toy_model, for_a_gpu, caplog):
    assert for_a_gpu(toy_model, serving={"gpus": [1, 1]}).serving.gpus == (1,)
    for_a_gpu(toy_model, serving={"gpus": [0, 1]}, topology="fused")
    assert "serving.gpus" not in caplog.text
    for_a_gpu(toy_model, serving={"gpus": [0, 1]})
    assert "use --topology fused" in caplog.text


@pytest.mark.parametrize("key", ["instances", "max_queue", "queue_delay_us", "queue_timeout_s"])
def test_a_number_that_a_config_cannot_hold_is_refused(toy_model, for_a_gpu, key):
    with pytest.raises(InvalidInputError, match=f"serving.{key}"):
        for_a_gpu(toy_model, serving={key: 10**20})


def test_the_pool_holds_what_every_queue_admits(toy_model, for_a_gpu, tmp_path):
    spec = for_a_gpu(toy_model, serving={"max_queue": 10, "queue_timeout_s": 0.5, "instances": 1})
    configs = [config_of(tmp_path / "out", step) for step in STEPS]
    first, *later = policies = [config.dynamic_batching.default_queue_policy for config in configs]
    assert {policy.default_timeout_microseconds for policy in policies} == {500_000}
    assert first.max_queue_size == 10
    frames = max(policy.max_queue_size for policy in later)  # A request holds at least one.
    frame_bytes = 2 * (3 * 64 * 64 + 39 * 64 + 32 * 16 * 16)
    assert frames * frame_bytes < cuda_pool_bytes(spec) < 2 * frames * frame_bytes
    assert cuda_pool_bytes(for_a_gpu(toy_model, topology="fused")) == 0


@pytest.fixture
def triton(toy_model, served):
    server = served(toy_model, labels=ODD_LABELS, serving={"max_queue": 2})
    with grpc.InferenceServerClient(server.grpc_url.removeprefix("grpc://")) as client:
        yield client


def test_any_label_reaches_a_client_as_text(triton):
    for name in ("detector", "detector_encoded"):
        published = triton.get_model_config(name).config.parameters["boxcar"].string_value
        assert list(info_from_json(published).labels) == ODD_LABELS


def test_overload_is_refused_as_unavailable_and_passes(triton):
    images = grpc.InferInput("images", [8, 64, 64, 3], "UINT8").set_data_from_numpy(
        np.stack([toy_frame((1, 1, 0, 0.9))] * 8)
    )
    outcomes = queue.Queue()
    for _ in range(200):
        triton.async_infer("detector", [images], lambda result, error: outcomes.put(error or result))
    answers = [outcomes.get(timeout=60) for _ in range(200)]
    refusals = [answer for answer in answers if isinstance(answer, InferenceServerException)]
    assert {refusal.status() for refusal in refusals} == {"StatusCode.UNAVAILABLE"}
    for answer in [*set(answers) - set(refusals), triton.infer("detector", [images])]:
        assert answer.as_numpy("num_detections").tolist() == [[1]] * 8
