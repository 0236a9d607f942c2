"""The drop-ins through real Triton, against a plain restatement of what each plugin does."""

import numpy as np
import onnx
import pytest
import tritonclient.grpc as grpc
from onnx import TensorProto, helper, numpy_helper

SIDE, ROWS, CLASSES, KEPT = 64, 2048, 2, 1000
NAMES = {
    "batched_nms": ("num_detections", "nmsed_boxes", "nmsed_scores", "nmsed_classes"),
    "efficient_nms": ("num_detections", "detection_boxes", "detection_scores", "detection_classes"),
}


@pytest.fixture(scope="module")
def echo_model(tmp_path_factory):
    """Its head is its input, reshaped, so a test can send any boxes and scores."""
    shape = numpy_helper.from_array(np.array([-1, 4 + CLASSES, ROWS]), "shape")
    graph = helper.make_graph(
        [helper.make_node("Reshape", ["x", "shape"], ["head"])],
        "echo",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("head", TensorProto.FLOAT, ["batch", 4 + CLASSES, ROWS])],
        [shape],
    )
    path = tmp_path_factory.mktemp("echo") / "echo.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.fixture(params=[("ensemble", False), ("fused", True)], ids=["pixels", "normalized"])
def server(request, served, echo_model):
    topology, normalized = request.param
    return served(
        echo_model,
        family="yolov8",
        labels=["a", "b"],
        head={"box_format": "xyxy", "normalized": False, "activation": "none"},
        defaults={"score_threshold": 0.25, "iou_threshold": 0.5},
        limits={"max_detections": KEPT, "max_batch": 4},
        outputs=["batched-nms", "efficient-nms"],
        precision="fp32",
        topology=topology,
        normalized_outputs=normalized,
    ), normalized


def ask(server, plugin, heads):
    pixels = np.stack([np.pad(np.float32(head), [(0, ROWS - len(head)), (0, 0)]).T for head in heads])
    tensor = grpc.InferInput("input", [len(heads), 3, SIDE, SIDE], "FP32")
    tensor.set_data_from_numpy(pixels.reshape(tensor.shape()))
    with grpc.InferenceServerClient(server.grpc_url.removeprefix("grpc://")) as triton:
        declared = triton.get_model_metadata(f"detector_{plugin}").outputs
        response = triton.infer(f"detector_{plugin}", [tensor])
    shapes = [[-1, 1], [-1, KEPT, 4], [-1, KEPT], [-1, KEPT]]
    assert [(output.name, output.shape) for output in declared] == list(
        zip(NAMES[plugin], shapes, strict=True)
    )
    return [response.as_numpy(name) for name in NAMES[plugin]]


def overlaps(box, others, extra):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.where((sides >= 0).all(axis=1), (sides + extra).prod(axis=1), 0)
    return shared / (
        (box[2:] - box[:2] + extra).prod() + (others[:, 2:] - others[:, :2] + extra).prod(axis=1) - shared
    )


def as_the_plugin(plugin, head, normalized):
    """NMS for each class over all boxes, then the best of all classes, then padding."""
    batched, found = plugin == "batched_nms", []
    exceeds = np.greater if batched else np.greater_equal
    boxes, extra = np.float64(head)[:, :4], int(batched and not normalized)
    for class_id, scores in enumerate(np.float32(head)[:, 4:].T):
        kept = []
        for row in np.argsort(-scores, kind="stable"):
            if (
                exceeds(scores[row], 0.25)
                and not exceeds(overlaps(boxes[row], boxes[kept], extra), 0.5).any()
            ):
                kept.append(row)
        found += [(*boxes[row] / (SIDE if normalized else 1), scores[row], class_id) for row in kept]
    found = sorted(found, key=lambda detection: -detection[4])[:KEPT]
    rows = np.float32(found + [(0, 0, 0, 0, 0, -1 if batched else 0)] * (KEPT - len(found)))
    return (
        np.int32([len(found)]),
        rows[:, :4],
        rows[:, 4],
        rows[:, 5].astype("float32" if batched else "int32"),
    )


def crowd(seed, rows, spread):
    """Whole-pixel boxes, some past the canvas, with no two scores alike."""
    random = np.random.default_rng(seed)
    corners = random.integers(-8, spread, (rows, 2))
    scores = random.permutation(rows * CLASSES).reshape(rows, CLASSES) / (rows * CLASSES)
    return np.hstack([corners, corners + random.integers(4, 20, (rows, 2)), scores])


@pytest.mark.parametrize("plugin", NAMES)
def test_it_answers_as_the_plugin_does(server, plugin):
    server, normalized = server
    heads = [crowd(0, ROWS, 400), np.zeros((1, 6)), crowd(1, 600, 40), crowd(2, 3, 40)]
    outputs = ask(server, plugin, heads)
    assert outputs[0][:2].tolist() == [[KEPT], [0]]
    for frame, head in enumerate(heads):
        for served, expected in zip(outputs, as_the_plugin(plugin, head, normalized), strict=True):
            np.testing.assert_array_equal(served[frame], expected, strict=True)


def test_each_keeps_its_own_rule_on_the_edge(server):
    server, normalized = server
    score_on_the_edge = [[0, 0, 8, 8, 0.25, 0]]
    iou_on_the_edge = [[0, 0, 8, 8, 0.9, 0], [0, 0, 8, 4, 0.8, 0]]  # 32/64, or 45/81 with the extra pixel
    two_labels = [[0, 0, 8, 8, 0.9, 0.8]]
    heads = [score_on_the_edge, iou_on_the_edge, two_labels]
    assert ask(server, "batched_nms", heads)[0].ravel().tolist() == [0, 2 if normalized else 1, 2]
    assert ask(server, "efficient_nms", heads)[0].ravel().tolist() == [1, 1, 2]
