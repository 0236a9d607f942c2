import ast

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from skimage import data as samples

from boxcar import BoxcarError
from boxcar_build.importers.detr import DEFAULT_MODEL, detr_onnx

HEIGHT, WIDTH = 250, 330  # neither is a multiple of the stride


@pytest.fixture(scope="module")
def graph_file(hub):
    return detr_onnx(HEIGHT, WIDTH)


@pytest.fixture(scope="module")
def images():
    photos = [Image.fromarray(photo).resize((WIDTH, HEIGHT)) for photo in (samples.coffee(), samples.cat())]
    normalized = (np.stack(photos) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return normalized.transpose(0, 3, 1, 2).astype(np.float32)


@pytest.mark.oracle
def test_outputs_equal_those_of_transformers(graph_file, images):
    import torch
    from transformers import DetrForObjectDetection

    with torch.no_grad():
        expected = DetrForObjectDetection.from_pretrained(DEFAULT_MODEL).eval()(torch.tensor(images))
    logits, boxes = onnxruntime.InferenceSession(graph_file).run(None, {"images": images})
    np.testing.assert_allclose(logits, expected.logits, atol=5e-3)
    np.testing.assert_allclose(boxes, expected.pred_boxes, atol=2e-4)


def test_file_is_valid_and_names_its_classes(graph_file):
    model = onnx.load(graph_file)
    onnx.checker.check_model(model, full_check=True)
    (names,) = [ast.literal_eval(entry.value) for entry in model.metadata_props if entry.key == "names"]
    assert list(names) == list(range(91))
    assert (names[1], names[17], names[90]) == ("person", "cat", "toothbrush")


def test_no_tensor_comes_near_the_limit_of_fp16(graph_file, images):
    model = onnx.load(graph_file)
    sums = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Add")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sums if name != "logits")
    tensors = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"images": images})
    assert max(np.abs(tensor).max() for tensor in tensors) < np.finfo(np.float16).max / 8


@pytest.fixture
def no_hub(graph_file, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def test_cached_size_needs_no_network(graph_file, no_hub):
    assert detr_onnx(HEIGHT, WIDTH) == graph_file


def test_failed_download_names_the_cure_and_caches_nothing(no_hub, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path))
    with pytest.raises(BoxcarError, match=r"could not download .*HF_ENDPOINT.*no route"):
        detr_onnx(HEIGHT, WIDTH)
    assert not list(tmp_path.rglob("*.onnx"))
