"""A fine-tuned DETR is built from its folder or name, and any other checkpoint is told how to be exported."""

import json
import shlex

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import load_file, save_file
from skimage import data as samples

from boxcar import InvalidInputError
from boxcar_build import build
from boxcar_build.importers.detr import DEFAULT_MODEL, detr_graph
from boxcar_build.importers.hub import Checkpoint
from boxcar_build.importers.onnx.graph import rename
from support.graphs import Draft, detect, imported

KEPT_CLASSES = {"tabby": 17, "mug": 47, "rider": 1}
"""New labels for three of COCO's ids."""
LABELS = (*KEPT_CLASSES, "background")
PROCESSOR = {"size": {"height": 256, "width": 320}, "image_mean": [0.485, 0.456, 0.406], "image_std": 0.45}


def write_settings(folder, config, processor=None):
    (folder / "config.json").write_text(json.dumps(config))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.fixture(scope="module")
def tuned(hub, tmp_path_factory):
    """The default model with three classes, for pixels whose deviation is about half of ImageNet's."""
    folder = tmp_path_factory.mktemp("tuned")
    weights = load_file(huggingface_hub.hf_hub_download(DEFAULT_MODEL, "model.safetensors"))
    for name in ("class_labels_classifier.weight", "class_labels_classifier.bias"):
        weights[name] = weights[name][[*KEPT_CLASSES.values(), -1]]
    weights["model.backbone.conv_encoder.model.conv1.weight"] *= 2
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "detr", "d_model": 256, "id2label": dict(enumerate(KEPT_CLASSES))}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_layers": 6, f"{side}_attention_heads": 8}
    return write_settings(folder, config, PROCESSOR)


def test_a_folder_brings_its_labels_and_its_preprocessing(tuned):
    model = imported(tuned)
    assert model.spec.labels == LABELS
    assert (model.spec.input.height, model.spec.input.width, model.spec.input.std) == (
        256,
        320,
        (114.75,) * 3,
    )
    coffee, cat = detect(model, [samples.coffee(), samples.cat()], score_threshold=0.9)
    assert [model.spec.labels[found["classes"][0]] for found in (coffee, cat)] == ["mug", "tabby"]
    np.testing.assert_allclose(coffee["boxes"][0], [170, 18, 412, 302], atol=20)


def test_a_name_is_fetched_at_its_revision(tuned, tmp_path, monkeypatch):
    def download(repository, name, revision):
        assert (repository, revision) == ("someone/tuned-detr", "v2")
        if not (tuned / name).exists():
            raise EntryNotFoundError(name)
        return tuned / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    spec = build("someone/tuned-detr@v2", tmp_path, device="cpu")
    assert (spec.source, spec.family, spec.labels) == ("someone/tuned-detr@v2", "detr", LABELS)


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ({"model_type": "yolos", "architectures": ["YolosForObjectDetection"]}, "architecture is yolos"),
        ({"model_type": "detr", "backbone": "swin_tiny_patch4_window7_224"}, "the backbone swin_tiny"),
        ({"model_type": "detr", "activation_function": "gelu"}, "the activation gelu"),
        ({"model_type": "detr"}, "not a plain DETR's"),
    ],
)
def test_another_architecture_is_given_its_export_command(config, found, tmp_path):
    (folder := tmp_path / "my model; v2").mkdir()
    save_file({"weight": np.zeros(1, np.float32)}, folder / "model.safetensors")
    with pytest.raises(InvalidInputError, match=found) as refusal:
        imported(write_settings(folder, config))
    command = shlex.split(str(refusal.value).splitlines()[-1])
    assert {"uvx", "optimum-onnx[onnxruntime]", "optimum-cli"} <= set(command)
    assert command[-3:] == ["--model", str(folder), "exported"]


@pytest.mark.parametrize(
    ("model_type", "family", "columns"),
    [("yolos", "detr", 4), ("rt_detr", "rtdetr", 3), ("conditional_detr", "rfdetr", 3)],
)
def test_an_export_is_read_with_the_settings_beside_it(model_type, family, columns, tmp_path):
    draft = Draft.blank(["batch", 3, "height", "width"])
    boxes = np.random.default_rng(0).uniform(0.1, 0.9, (12, 4))
    outputs = {"logits": np.full((12, columns), -6.0), "pred_boxes": boxes}
    path = draft.save(
        tmp_path / "model.onnx", {name: draft.for_each_frame(outputs[name]) for name in outputs}
    )
    rename(draft.model, {"x": "pixel_values"})
    onnx.save(draft.model, path)
    write_settings(tmp_path, {"model_type": model_type, "id2label": dict(enumerate(KEPT_CLASSES))}, PROCESSOR)
    spec = imported(path).spec
    assert (spec.family, spec.labels) == (family, LABELS[:columns])
    assert (spec.input.height, spec.input.width, spec.input.std) == (256, 320, (114.75,) * 3)


def test_a_classifier_is_not_sent_to_be_exported(tmp_path):
    write_settings(tmp_path, {"model_type": "vit", "architectures": ["ViTForImageClassification"]})
    with pytest.raises(InvalidInputError, match=r"finds no boxes\. Give a model for object detection"):
        imported(tmp_path)


@pytest.mark.oracle
@pytest.mark.parametrize(
    "options", [{}, {"dilation": True}, {"position_embedding_type": "learned"}, {"backbone_config": "resnet"}]
)
def test_what_transformers_saves_gives_its_outputs(options, tmp_path):
    import torch
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    if "backbone_config" in options:
        resnet = ResNetConfig(depths=[1, 2, 1, 1], hidden_sizes=[16, 32, 64, 128], out_features=["stage4"])
        options = {"backbone_config": resnet, "backbone": None, "use_timm_backbone": False}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 20, "init_std": 0.2}
    config = DetrConfig(num_labels=3, use_pretrained_backbone=False, **sizes, **options)
    network = DetrForObjectDetection(config).eval()
    network.save_pretrained(tmp_path)
    images = torch.randn(2, 3, 96, 128)
    with torch.no_grad():
        expected = network(images)
    graph = detr_graph(Checkpoint.named(str(tmp_path)), 96, 128).SerializeToString()
    logits, boxes = onnxruntime.InferenceSession(graph).run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, expected.logits, atol=2e-3)
    np.testing.assert_allclose(boxes, expected.pred_boxes, atol=5e-4)
