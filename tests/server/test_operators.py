"""`boxcar_server.nms` and `roi_align`, as someone with no Triton calls them."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

from boxcar import InvalidInputError
from boxcar_server import nms, roi_align
from boxcar_server.arrays import cupy
from support import ROOT
from support.ops import on_cpu, on_gpu, random_boxes

A, SHIFTED, HALF, APART = [0, 0, 10, 10], [1, 1, 11, 11], [0, 0, 10, 5], [20, 20, 30, 30]
RAMP = (10 * np.arange(6)[:, None] + np.arange(6)).astype(np.float32)[None, None]
POOLING = {"output_size": 4, "spatial_scale": 1, "aligned": True}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=[on_cpu, pytest.param(on_gpu, marks=pytest.mark.gpu)], ids=["numpy", "cupy"])
def run(request):
    return request.param


def scene(seed, frames=3, count=1500):
    rng = np.random.default_rng(seed)
    boxes = np.stack([random_boxes(rng, count) for _ in range(frames)])
    return boxes, rng.normal(size=(frames, count)).astype(np.float32), rng.integers(0, 4, (frames, count))


@pytest.mark.parametrize(
    ("boxes", "scores", "options", "expected"),
    [
        ([], [], {}, []),
        ([APART, SHIFTED, A], [0.1, 0.8, 0.9], {}, [2, 0]),
        ([A, SHIFTED, A], [1, 1, 1], {}, [0]),
        ([A, APART], [-7, -3], {}, [1, 0]),
        ([A, APART], [0, 0], {}, [0, 1]),
        ([A, HALF], [2, 1], {}, [0, 1]),
        ([A, HALF], [2, 1], {"iou_threshold": 0.499}, [0]),
        ([A, A, A], [3, 2, 1], {"class_ids": np.array([[-1, 10**9, 0]])}, [1, 2]),
        ([A, APART], [0.5, 0.75], {"score_threshold": 0.5}, [1]),
        ([A, APART], [1, 2], {"max_detections": 1}, [1]),
        ([A, A, [0, 0, np.inf, 9], APART], [np.nan, -np.inf, 9, 1], {}, [3]),
        ([[0, 0, np.nan, 9], A], [2, 1], {"class_ids": np.zeros((1, 2))}, [1]),
        ([[10, 10, 0, 0], A], [2, 1], {}, [0]),
        ([[0, 0, 300, 300], [10, 10, 310, 310]], [0.9, 0.8], {}, [0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_nms_keeps_its_contract(run, boxes, scores, options, expected, dtype):
    indices, counts = run(nms, np.array(boxes, dtype).reshape(1, -1, 4), np.array([scores], dtype), **options)
    room = options.get("max_detections", 300)
    assert indices.tolist() == [expected + [-1] * (room - len(expected))]
    assert (counts.tolist(), indices.dtype, counts.dtype) == ([len(expected)], np.int32, np.int32)


def test_nms_reads_slices_of_a_head_and_each_frame_alone(run):
    boxes, scores, class_ids = scene(0, count=200)
    head = np.dstack([boxes, scores]).transpose(0, 2, 1).copy().transpose(0, 2, 1)
    together, _ = run(lambda rows, ids: nms(rows[..., :4], rows[..., 4], class_ids=ids), head, class_ids)
    alone = [nms(boxes[[i]], scores[[i]], class_ids=class_ids[[i]])[0][0] for i in range(len(boxes))]
    np.testing.assert_array_equal(together, alone)


def test_roi_align_gives_zeros_for_padding_and_wild_boxes(run):
    boxes = np.array([[[1, 1, 3, 3], [0, 0, np.nan, 3], [0, 0, np.inf, 3], [-1e9, 0, 1e9, 3], [1, 1, 3, 3]]])
    pooled = run(roi_align, RAMP, boxes, np.array([4]), **POOLING)
    assert (pooled.shape, pooled.dtype) == ((1, 5, 1, 4, 4), np.float32)
    np.testing.assert_allclose(pooled[0, 0, 0, 0], [8.25, 8.75, 9.25, 9.75], atol=1e-5)
    assert not pooled[0, 1:].any()
    assert run(roi_align, RAMP, boxes[:, :0], **POOLING).shape == (1, 0, 1, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nms(np.zeros((5, 4)), np.zeros(5)), r"add a batch axis"),
        (lambda: nms(np.zeros((1, 5, 4)), np.zeros((1, 5, 80))), r"scores must be \(1, 5\)"),
        (lambda: nms(np.zeros((1, 5, 4)), np.zeros((1, 5)), iou_threshold=45), "from 0 to 1"),
        (lambda: nms(np.zeros((1, 5, 4)), np.zeros((1, 5)), max_detections=0), "max_detections"),
        (lambda: roi_align(RAMP, np.zeros((2, 1, 4)), **POOLING), r"must be \(2, C, H, W\)"),
        (lambda: roi_align([RAMP, RAMP], np.zeros((1, 1, 4)), **POOLING), "for each of"),
        (lambda: roi_align([RAMP] * 2, [[A]], **POOLING | {"spatial_scale": [1, 2]}), "half as fine"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(InvalidInputError, match=message):
        call()


def test_they_need_only_the_clients_dependencies():
    code = "import sys, boxcar_server; boxcar_server.nms([[[0, 0, 1, 1]]], [[1]]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "boxcar_server.ops.nms" in loaded.split()
    assert not {"pydantic", "onnx", "onnxruntime", "cupy", "tensorrt", "torch"} & set(loaded.split())


@pytest.mark.oracle
@pytest.mark.parametrize("device", DEVICES)
def test_tensors_give_what_torchvision_gives(device):
    import torch
    from torchvision import ops

    boxes, scores, class_ids = (torch.tensor(array) for array in scene(1))
    on_device = [tensor.to(device) for tensor in (boxes, scores.clone().requires_grad_(), class_ids)]
    indices, counts = nms(*on_device[:2], class_ids=on_device[2], max_detections=1500)
    for frame, count in enumerate(counts.tolist()):
        expected = ops.batched_nms(boxes[frame].double(), scores[frame].double(), class_ids[frame], 0.5)
        assert indices[frame, :count].tolist() == expected.tolist()
    torch.manual_seed(0)
    maps, boxes = {str(i): torch.randn(3, 8, 80 >> i, 80 >> i) for i in range(3)}, boxes[:, :20] * 2 - 300
    expected = ops.MultiScaleRoIAlign(list(maps), 7, 2)(maps, list(boxes), [(640, 640)] * 3)
    pooling = {"output_size": 7, "spatial_scale": [1 / 8, 1 / 16, 1 / 32], "sampling_ratio": 2}
    pooled = roi_align(
        [each.to(device) for each in maps.values()], boxes.to(device), aligned=False, **pooling
    )
    torch.testing.assert_close(pooled.flatten(0, 1).cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.oracle
@pytest.mark.parametrize("device", DEVICES)
def test_the_example(device):
    """On a GPU it replays the graph on new frames, with other memory taken and filled in between."""
    import torch
    from torchvision import ops

    torch.manual_seed(0)
    example = runpy.run_path(ROOT / "examples" / "cuda_graph.py")
    model, batches = example["TinyDetector"]().to(device), torch.randn(2, 2, 3, 160, 160, device=device)
    replay = example["captured"](model, batches[0] * 0) if device == "cuda" else None
    for images in batches:
        bystanders = [torch.ones(1 << size, device=device) for size in range(4, 20)]
        kept, crops, counts = replay(images) if replay else example["detect"](model, images)
        features, boxes, scores, class_ids = (tensor.detach() for tensor in model(images))
        for frame, count in enumerate(counts.tolist()):
            best = ops.batched_nms(boxes[frame], scores[frame], class_ids[frame], 0.5)
            expected = boxes[frame, best[scores[frame, best] > 0.65]]
            assert 0 < count == len(expected)
            torch.testing.assert_close(kept[frame, :count], expected)
            pooled = ops.roi_align(features[[frame]], [expected], 7, 1 / 16, aligned=True)
            torch.testing.assert_close(crops[frame, :count], pooled, atol=1e-4, rtol=0)
        assert all(tensor.eq(1).all() for tensor in bystanders)


@pytest.mark.gpu
def test_a_graph_that_cupy_captured_keeps_its_memory():
    cp = cupy()
    with cp.cuda.Stream(non_blocking=True) as stream:
        boxes, scores, _ = map(cp.asarray, scene(2))
        nms(boxes, scores)
        stream.begin_capture()
        indices, _ = nms(boxes, scores)
        graph = stream.end_capture()
        bystanders = [cp.ones(1 << size, np.uint8) for size in range(4, 22) for _ in range(4)]
        scores[:] = cp.asarray(scene(3)[1])
        graph.launch(stream)
        np.testing.assert_array_equal(indices.get(), nms(scene(2)[0], scene(3)[1])[0])
        assert all(array.all() for array in bystanders)


@pytest.mark.gpu
def test_any_dlpack_array_is_taken_and_none_is_copied_from_the_host():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    boxes, scores, _ = scene(4)
    indices, _ = nms(Foreign(cupy().asarray(boxes)), Foreign(cupy().asarray(scores)))
    np.testing.assert_array_equal(indices.get(), nms(boxes, scores)[0])
    with pytest.raises(InvalidInputError, match="all on one GPU"):
        nms(cupy().asarray(boxes), scores)
