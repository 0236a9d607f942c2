import argparse
import importlib.util
import urllib.error

import numpy as np
import onnx
import onnxruntime
import pytest

from boxcar import BoxcarError, InvalidInputError
from boxcar_build.importers.torchvision import import_module, import_torchvision
from boxcar_server.spec import Spec

oracle = pytest.mark.oracle
MOBILENET = "fasterrcnn_mobilenet_v3_large_320_fpn"
SMALL = {"input": {"height": 64, "width": 96}, "limits": {"max_detections": 3}}


def run(graph, inputs):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {graph.graph.input[0].name: inputs.contiguous().numpy()})


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy().reshape(ours.shape)
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def assert_graphs_compute(imported, model):
    """At batch 2, where the export saw batch 1."""
    import torch
    from torchvision.models.detection.rpn import concat_box_prediction_layers

    model, heads = model.eval().requires_grad_(False), model.roi_heads
    torch.manual_seed(0)
    for name, network in imported.spec.networks.items():
        (shape,) = network.inputs.values()
        inputs = torch.randn(2, *shape)
        if name == "backbone":
            maps = list(model.backbone(inputs).values())
            expected = [features.permute(0, 2, 3, 1) for features in maps[: len(network.outputs) - 2]]
            expected += concat_box_prediction_layers(*model.rpn.head(maps))
        elif name == "box_head":
            expected = heads.box_predictor(heads.box_head(inputs.flatten(0, 1).permute(0, 3, 1, 2)))
        else:
            expected = [heads.mask_predictor(heads.mask_head(inputs.flatten(0, 1).permute(0, 3, 1, 2)))]
        outputs = run(imported.graphs[name], inputs)
        assert [each.shape for each in outputs] == [(2, *shape) for shape in network.outputs.values()]
        for ours, theirs in zip(outputs, expected, strict=True):
            assert_close(ours, theirs)


def operators(graph):
    return {node.op_type for node in graph.graph.node}


@oracle
def test_graphs_have_no_norms_or_shape_arithmetic(rcnn):
    model = rcnn.small_rcnn()
    imported = import_module(model, Spec())
    assert_graphs_compute(imported, model)
    for graph in imported.graphs.values():
        onnx.checker.check_model(graph, full_check=True)
        assert not operators(graph) & {"Shape", "BatchNormalization", "Mul"}
    assert "Transpose" not in operators(imported.graphs["box_head"])


@oracle
def test_spec_holds_the_modules_settings(rcnn):
    spec = import_module(rcnn.small_rcnn(max_size=230, box_nms_thresh=0.4), Spec()).spec
    assert (spec.family, spec.topology, spec.mask_size) == ("rcnn", "fused", 28)
    assert (spec.input.height, spec.input.width, spec.input.max_size) == (256, 256, 230)
    assert spec.input.fill == spec.input.mean == (123.675, 116.28, 103.53)
    assert (spec.defaults.iou_threshold, spec.defaults.multi_label) == (0.4, True)
    assert spec.limits.max_detections == 40
    assert spec.labels == tuple(f"class {class_id}" for class_id in range(6))


@oracle
@pytest.mark.parametrize("labels", ["abcde", "_abcde"])
def test_given_keys_win(rcnn, labels):
    asked = Spec(name="mine", labels=tuple(labels), defaults={"score_threshold": 0.9}, **SMALL)
    spec = import_module(rcnn.small_rcnn(), asked).spec
    assert (spec.name, spec.labels[1:]) == ("mine", tuple("abcde"))
    assert (spec.defaults.score_threshold, spec.defaults.iou_threshold) == (0.9, 0.3)
    assert spec.networks["backbone"].inputs == {"images": (3, 64, 96)}
    assert spec.networks["mask_head"].outputs == {"mask_logits": (3, 6, 28, 28)}


@oracle
def test_a_head_key_is_warned_of(rcnn):
    notes = import_module(rcnn.small_rcnn(), Spec(head={"background": 2}, **SMALL)).notes
    assert any(note.kind == "warning" and "`head.background` is ignored" in note.text for note in notes)


@oracle
def test_module_is_left_as_it_was(rcnn):
    model = rcnn.small_rcnn().double().train()
    before = repr(model), {name: value.clone() for name, value in model.state_dict().items()}
    import_module(model, Spec(**SMALL))
    assert repr(model) == before[0]
    assert all(part.training for part in model.modules())
    assert all(value.equal(before[1][name]) for name, value in model.state_dict().items())


@oracle
def test_a_head_of_the_users_own(rcnn):
    from torch import nn

    head = nn.Sequential(nn.Conv2d(rcnn.CHANNELS, 4, 4), nn.GroupNorm(2, 4), nn.GELU(), nn.Flatten())
    model = rcnn.small_rcnn(masks=False, box_head=head)
    assert_graphs_compute(import_module(model, Spec(**SMALL)), model)


@oracle
@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"topology": "ensemble"}, "only with the fused topology"),
        ({"family": "yolov8"}, "family is rcnn"),
        ({"input": {"height": 100}}, "multiples of 32, got 100"),
        ({"labels": ("a", "b")}, "scores 5 classes, but there are 2 labels"),
        ({"mask_size": 64}, "28 cells a side"),
    ],
)
def test_keys_that_cannot_hold_are_refused(rcnn, asked, message):
    with pytest.raises(InvalidInputError, match=message):
        import_module(rcnn.small_rcnn(), Spec(**asked))


@oracle
def test_modules_that_cannot_be_served_are_refused(rcnn):
    from torchvision.models.detection import KeypointRCNN
    from torchvision.models.detection.roi_heads import RoIHeads
    from torchvision.ops import MultiScaleRoIAlign

    class SoftNms(RoIHeads):
        def postprocess_detections(self, *_):
            raise NotImplementedError

    own_nms = rcnn.small_rcnn()
    own_nms.roi_heads.__class__ = SoftNms
    for module, message in [
        (own_nms.backbone, "not a torchvision FasterRCNN"),
        (own_nms, "roi_heads is a SoftNms"),
        (KeypointRCNN(own_nms.backbone, num_classes=2), "keypoint head"),
        (rcnn.small_rcnn(mask_roi_pool=MultiScaleRoIAlign(["0"], 14, 2)), "share featmap_names"),
        (rcnn.small_rcnn(masks=False, box_roi_pool=MultiScaleRoIAlign(["0", "2"], 7, 2)), r"\[4, 16\]"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            import_module(module, Spec())


def fine_tuned(name):
    from torchvision.models import get_model

    return get_model(name, weights=None, weights_backbone=None, num_classes=4)


@pytest.fixture(scope="module")
def mobilenet(rcnn):
    return rcnn.spread_scores(fine_tuned(MOBILENET))


@oracle
def test_mobilenet_from_safetensors(mobilenet, tmp_path):
    from safetensors.torch import save_file

    save_file(mobilenet.state_dict(), weights := tmp_path / "mine.SAFETENSORS")
    imported = import_torchvision(Spec(source=f"torchvision:{MOBILENET}", weights=str(weights), **SMALL))
    assert len(imported.spec.labels) == 4
    assert imported.spec.rcnn.feature_scales == (1 / 32,)
    assert_graphs_compute(imported, mobilenet)


@oracle
def test_training_checkpoint_with_frozen_norms(mobilenet, tmp_path):
    import torch

    prefix = "module._orig_mod."  # of DistributedDataParallel, and of torch.compile
    state = {prefix + key: value for key, value in mobilenet.state_dict().items() if "tracked" not in key}
    torch.save({"model": state, "args": argparse.Namespace(lr=0.02)}, weights := tmp_path / "checkpoint.pth")
    imported = import_torchvision(Spec(source=f"torchvision:{MOBILENET}", weights=str(weights), **SMALL))
    assert_graphs_compute(imported, mobilenet)


@oracle
def test_weights_that_do_not_fit_are_refused(mobilenet, tmp_path):
    import torch

    state = mobilenet.state_dict()
    (tmp_path / "empty.pth").touch()
    (tmp_path / "text.safetensors").write_text("not weights")
    torch.save(mobilenet.rpn.head, tmp_path / "module.pth")
    torch.save(mobilenet.rpn.state_dict(), tmp_path / "part.pth")
    torch.save(state | {"roi_heads.mask_head.0.0.bias": torch.zeros(1)}, tmp_path / "masks.pth")
    torch.save(state | {"rpn.head.cls_logits.bias": torch.zeros(1)}, tmp_path / "anchors.pth")
    for file, message in [
        ("absent.pth", "does not exist"),
        ("empty.pth", "is damaged"),
        ("text.safetensors", "is damaged"),
        ("module.pth", r"torch.save\(model.state_dict"),
        ("part.pth", "holds no torchvision R-CNN"),
        ("masks.pth", "no place for roi_heads.mask_head"),
        ("anchors.pth", "size mismatch for rpn.head.cls_logits.bias"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            import_torchvision(Spec(source=f"torchvision:{MOBILENET}", weights=str(tmp_path / file)))


@oracle
def test_unknown_name_lists_the_known():
    with pytest.raises(InvalidInputError, match="maskrcnn_resnet50_fpn_v2"):
        import_torchvision(Spec(source="torchvision:retinanet_resnet50_fpn"))


@oracle
@pytest.mark.parametrize("weights", [None, "COCO_V1"])
def test_failed_download_gives_the_address(weights, monkeypatch):
    def refuse(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr("torchvision.models.WeightsEnum.get_state_dict", refuse)
    with pytest.raises(BoxcarError, match=r"no route.*Fetch https://.*\.pth.*--weights"):
        import_torchvision(Spec(source=f"torchvision:{MOBILENET}", weights=weights))


def test_without_pytorch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(BoxcarError, match=r"\[torch\] extra"):
        import_torchvision(Spec(source=f"torchvision:{MOBILENET}"))
