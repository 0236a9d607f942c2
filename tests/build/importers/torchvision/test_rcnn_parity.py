"""Our detections against torchvision's, one for one, on the same canvas in FP32."""

import copy
from collections import Counter
from functools import partial

import numpy as np
import pytest
from PIL import Image

from boxcar import Client
from boxcar.results.detections import unpack
from boxcar_build import build, serve
from boxcar_build.repository.folders import network_folder
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.runtime import networks
from boxcar_server.runtime.networks import load_network
from boxcar_server.runtime.uploads import Uploads
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import answer, results_of
from boxcar_server.stages.stage import TABLE, run_stages
from support.ops import upload

pytestmark = pytest.mark.oracle

BOX_PX, SCORE, MASK_IOU = 0.1, 0.001, 0.98
NUDGE = 2e-4
BATCH = 3


@pytest.fixture(scope="module")
def photos(data):
    return [np.asarray(Image.open(file).convert("RGB")) for file in sorted(data.glob("coco/images/*.jpg"))]


def detect_in_process(model, frames, repository, **spec_keys):
    from boxcar_server.detector import Detector

    spec = build(model, repository, device="cpu", limits={"max_batch": 1, "engine_batch": BATCH}, **spec_keys)
    detector, info = Detector(spec, network_folder(repository, spec)), model_info(spec)
    batches = [frames[start : start + BATCH] for start in range(0, len(frames), BATCH)]
    return [
        found
        for batch in batches
        for found in unpack(detector.detect(batch), info, [frame.shape[:2] for frame in batch])
    ]


def same_rows(ours, theirs):
    """(ours, theirs) of bool."""
    return (
        (ours["labels"][:, None] == theirs["labels"])
        & (np.abs(ours["scores"][:, None] - theirs["scores"]) <= SCORE)
        & (np.abs(ours["boxes"][:, None] - theirs["boxes"]).max(axis=-1, initial=0) <= BOX_PX)
    )


def nudged(model):
    """The model with each of its thresholds moved a hair up, then down."""
    thresholds = [
        lambda each: (each.rpn, "nms_thresh"),
        lambda each: (each.roi_heads, "nms_thresh"),
        lambda each: (each.roi_heads, "score_thresh"),
        lambda each: (each.roi_heads.box_roi_pool.map_levels, "s0"),
    ]
    for find in thresholds:
        for factor in (1 + NUDGE, 1 - NUDGE):
            owner, name = find(changed := copy.deepcopy(model))
            setattr(owner, name, getattr(owner, name) * factor)
            yield changed


def mask_verdict(ours, probabilities, box_xyxy):
    """A mask travels in 8 bits, and torchvision cuts the corners of its widened box to whole pixels."""
    theirs = probabilities > 0.5
    if (ours & theirs).sum() >= MASK_IOU * (ours | theirs).sum():
        return "equal"
    if np.abs(probabilities[ours != theirs] - 0.5).max() <= 0.6 / 255:
        return "mask threshold edge"
    corners = box_xyxy + np.outer([-1, 1], box_xyxy[2:] - box_xyxy[:2]).ravel() / 28
    return "mask corner edge" if np.abs(corners - corners.round()).min() < 0.005 else "different"


def verdicts(rcnn, model, frame, found, canvas_hw):
    """One for each detection. A frame is on an edge if a nudge makes torchvision's answer equal ours."""
    ours = {"boxes": found.boxes_xyxy, "scores": found.scores, "labels": found.class_ids}
    theirs = rcnn.detect_on_canvas(model, frame, canvas_hw)
    same = same_rows(ours, theirs)
    if unpaired := (~same.any(axis=0)).sum() + (~same.any(axis=1)).sum() or abs(len(found) - same.shape[1]):
        others = (same_rows(ours, rcnn.detect_on_canvas(each, frame, canvas_hw)) for each in nudged(model))
        on_edge = any(other.any(axis=0).all() and other.any(axis=1).all() for other in others)
        yield from ["threshold edge" if on_edge else "different"] * unpaired
    for row in np.flatnonzero(same.any(axis=1)):
        if "masks" in theirs:
            twin = same[row].argmax()
            yield mask_verdict(found[row].full_masks()[0], theirs["masks"][twin, 0], theirs["boxes"][twin])
        else:
            yield "equal"


@pytest.fixture
def assert_parity(rcnn, record_property):
    def check(model, frames, found, canvas_hw=(256, 256)):
        tally = Counter()
        for frame, detections in zip(frames, found, strict=True):
            tally.update(verdicts(rcnn, model, frame, detections, canvas_hw))
        print(f"{len(frames)} photos: {dict(tally)}")
        record_property("verdicts", dict(tally))
        assert not tally["different"]
        assert tally["equal"] >= max(0.95 * tally.total(), 5 * len(frames))

    return check


def test_the_model_gives_nms_and_every_level_work(rcnn, photos):
    model, levels = rcnn.small_rcnn(masks=False, box_detections_per_img=1000), []
    pool = model.roi_heads.box_roi_pool
    pool.register_forward_pre_hook(lambda _, inputs: levels.extend(pool.map_levels(inputs[1]).tolist()))
    scores = rcnn.detect_on_canvas(model, photos[3], (256, 256))["scores"]
    assert set(levels) == {0, 1, 2, 3}
    assert np.ptp(scores) > 0.3
    model.roi_heads.nms_thresh = 1.0
    assert len(rcnn.detect_on_canvas(model, photos[3], (256, 256))["scores"]) > 1.2 * len(scores)


def test_mask_rcnn_on_every_photo(rcnn, photos, assert_parity, tmp_path):
    model = rcnn.small_rcnn()
    assert_parity(model, photos, detect_in_process(model, photos, tmp_path))


@pytest.mark.gpu
def test_the_kernels_on_every_photo(rcnn, photos, assert_parity, tmp_path, monkeypatch):
    """The networks stay on onnxruntime, so that every difference is one of our kernels'."""
    model = rcnn.small_rcnn()
    spec = build(model, tmp_path, device="cpu")

    def on_the_cpu(_, folder, name):
        network, (source,) = networks.load_network(spec, folder, name), spec.networks[name].inputs
        return lambda tensors: {k: upload(v) for k, v in network({source: tensors[source].get()}).items()}

    monkeypatch.setattr(networks, "load_engine", on_the_cpu)
    on_gpu = spec.model_copy(update={"device": "gpu"})
    stages = stages_for(on_gpu, partial(load_network, on_gpu, network_folder(tmp_path, spec)))
    info, uploads, found = model_info(spec), Uploads(), []
    for photo in photos:
        uploads.place([photo], table := table_for([photo.shape[:2]], rules_for({}, info), info.canvas))
        results = {k: v.get() for k, v in results_of(run_stages(stages, {TABLE: upload(table)})).items()}
        found += unpack(answer(results, 0, 1), info, [photo.shape[:2]])
    assert_parity(model, photos, found)


def test_mask_rcnn_through_triton(rcnn, photos, assert_parity, tmp_path):
    model = rcnn.small_rcnn(seed=1)
    build(model, tmp_path, device="cpu", limits={"max_batch": 2})
    with serve(tmp_path) as server, Client(server.grpc_url, shrink=False) as client:
        assert_parity(model, photos[:12], found := client.detect_batch(photos[:12]))

        Image.fromarray(np.pad(photos[0], [(30, 9), (70, 9), (0, 0)])).save(padded := tmp_path / "padded.png")
        part = client.detect(padded, roi=(70, 30, 70 + photos[0].shape[1], 30 + photos[0].shape[0]))
        np.testing.assert_allclose(part.boxes_xyxy - [70, 30, 70, 30], found[0].boxes_xyxy, atol=0.01)
        np.testing.assert_array_equal(part.box_masks, found[0].box_masks)

        best = int(found[0].class_ids[0])
        others = found[0].scores[found[0].class_ids != best]
        without = client.detect(photos[0], score={best: 1})
        assert best not in without.class_ids
        np.testing.assert_allclose(without.scores[: len(others)], others, atol=1e-5)


def test_faster_rcnn_with_its_own_settings_on_an_oblong_canvas(rcnn, photos, assert_parity, tmp_path):
    model = rcnn.small_rcnn(
        masks=False,
        seed=2,
        image_mean=(0.4, 0.5, 0.6),
        image_std=(0.3, 0.2, 0.25),
        rpn_score_thresh=0.8,
        rpn_nms_thresh=0.6,
        box_score_thresh=0.3,
        box_nms_thresh=0.35,
        bbox_reg_weights=(8.0, 6.0, 4.0, 3.0),
    )
    wide = [photo for photo in photos if photo.shape[1] > photo.shape[0]][:12]
    found = detect_in_process(model, wide, tmp_path, input={"height": 160, "width": 288})
    assert_parity(model, wide, found, (160, 288))


def test_one_map_with_adaptive_sampling_and_a_convolutional_head(rcnn, photos, assert_parity, tmp_path):
    import torch
    from torch import nn
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead
    from torchvision.ops import MultiScaleRoIAlign

    torch.manual_seed(3)
    backbone = nn.Sequential(nn.Conv2d(3, 10, 5, 4, 2), nn.Hardswish(), nn.Conv2d(10, 10, 5, 4, 2))
    backbone.out_channels = 10
    model = rcnn.small_rcnn(
        masks=False,
        backbone=backbone,
        rpn_anchor_generator=AnchorGenerator(((24, 48, 96),), ((0.5, 1.0),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 5, 0),
        box_head=FastRCNNConvFCHead((10, 5, 5), [12], [64], nn.BatchNorm2d),
        box_score_thresh=0.3,
    )
    assert_parity(model, photos[:12], detect_in_process(model, photos[:12], tmp_path))
