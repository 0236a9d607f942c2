"""The same model, as different exporters would save it, gives the same detections."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from boxcar import InvalidInputError
from support.graphs import Draft, assert_same_detections, detect, imported, said
from support.toy import toy_frame

FRAMES = [toy_frame((1, 1, 0, 0.9)), toy_frame(), toy_frame((6, 2, 1, 0.5), (3, 3, 2, 0.7))]


@pytest.fixture(scope="module")
def expected(toy_model):
    return detect(imported(toy_model), FRAMES)


def toy_then(edit, toy_model, tmp_path, batch):
    """The toy, with steps after its head that leave a batch of this size unchanged."""
    draft = Draft.of(toy_model, batch=batch)
    return draft.save(tmp_path / "toy.onnx", {"a/b:0": edit(draft, batch or 1), "rows of 2": "output1"})


def fixed_reshape(draft, batch):
    return draft.Reshape(draft.Reshape("output0", [batch * 3, 13, 64]), [batch, 39, -1])


def fixed_resize(draft, batch):
    larger = draft.Resize(draft.Reshape("output0", [batch, 39, 8, 8]), "", "", [batch, 39, 16, 16])
    return draft.Reshape(draft.MaxPool(larger, kernel_shape=[2, 2], strides=[2, 2]), [batch, 39, 64])


def fixed_expand(draft, batch):
    zeros = draft.Mul(draft.ReduceMean("output0", axes=[2]), 0.0)
    return draft.Add("output0", draft.Expand(zeros, [batch, 39, 64]))


def tokens_first(draft, batch):
    """The layouts that PyTorch's MultiheadAttention goes through."""
    flat = draft.Reshape(draft.Transpose("output0", perm=[2, 0, 1]), [64 * batch, 39])
    tokens = draft.Reshape(draft.Gemm(flat, np.eye(39)), [64, batch, 39])
    heads = draft.Transpose(draft.Reshape(tokens, [64, batch * 3, 13]), perm=[1, 2, 0])
    return draft.Reshape(heads, [batch, 39, 64])


def class_token(draft, batch):
    return draft.columns(draft.Concat(np.zeros((batch, 39, 1)), "output0", axis=2), 1, 65)


def first_frame_only(draft, batch):
    return draft.Slice("output0", [0], [batch], [0])


def mixes_frames(draft, batch):
    """The shapes suit any batch, so only the values can show the fault."""
    return draft.Add(draft.Mul("output0", 0.0), draft.ReduceMean("output0", axes=[0]))


@pytest.mark.parametrize(
    ("edit", "batch"),
    [
        *itertools.product([fixed_reshape, fixed_resize, fixed_expand, tokens_first], [None, 1, 2]),
        (class_token, 1),
    ],
)
def test_a_fixed_batch_is_freed(edit, batch, toy_model, tmp_path, expected):
    model = imported(toy_then(edit, toy_model, tmp_path, batch))
    assert model.spec.networks["backbone"].batches
    assert [value.name for value in model.graphs["backbone"].graph.output] == ["rows", "prototypes"]
    assert_same_detections(detect(model, FRAMES), expected)


@pytest.mark.parametrize("batch", [None, 1])
@pytest.mark.parametrize("edit", [first_frame_only, mixes_frames])
def test_what_cannot_be_proved_runs_a_frame_at_a_time(edit, batch, toy_model, tmp_path, expected):
    model = imported(toy_then(edit, toy_model, tmp_path, batch))
    assert not model.spec.networks["backbone"].batches
    assert "a frame at a time" in said(model, "warning")
    assert_same_detections(detect(model, FRAMES), expected)


def test_a_larger_batch_that_cannot_be_freed_is_refused(toy_model, tmp_path):
    with pytest.raises(InvalidInputError, match="only takes 2 frames at once"):
        imported(toy_then(first_frame_only, toy_model, tmp_path, 2))


def pooled_head(draft, pixels):
    """A YOLOv8 head for any input size, which reads its shape from the tensor."""
    cells = draft.AveragePool(pixels, kernel_shape=[8, 8], strides=[8, 8])
    shape = draft.Concat(draft.Slice(draft.Shape(cells), [0], [2]), [-1], axis=0)
    scores = draft.Reshape(cells, shape)
    boxes = draft.Add(draft.Mul(draft.Slice(scores, [0], [1], [1]), 0.0), [[[32.0], [32], [8], [8]]])
    return {"out": draft.Concat(boxes, scores, axis=1)}


@pytest.mark.parametrize(
    ("keys", "metadata", "size"),
    [
        ({"height": 32, "width": 96}, {"imgsz": "[64, 64]"}, (32, 96)),
        ({}, {"imgsz": "[48, 64]"}, (48, 64)),
        ({}, {}, (640, 640)),
    ],
)
def test_a_dynamic_size_is_fixed(keys, metadata, size, tmp_path):
    draft = Draft.blank(["batch", 3, "height", "width"])
    model = imported(
        draft.save(tmp_path / "any.onnx", pooled_head(draft, "x"), **metadata), input=keys, family="yolov8"
    )
    network = model.spec.networks["backbone"]
    assert (network.inputs, network.outputs) == (
        {"pixels": (3, *size)},
        {"rows": (7, size[0] * size[1] // 64)},
    )
    assert "Shape" not in [node.op_type for node in model.graphs["backbone"].graph.node]


def test_a_fixed_size_cannot_be_changed(toy_model):
    with pytest.raises(InvalidInputError, match="fixed width of 64, not 128"):
        imported(toy_model, input={"height": 64, "width": 128})


def test_bytes_with_channels_last(tmp_path):
    draft = Draft.blank([1, 64, 32, 3], elem_type=TensorProto.UINT8)
    pixels = draft.Div(draft.Transpose(draft.Cast("x", to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), 255.0)
    model = imported(draft.save(tmp_path / "bytes.onnx", pooled_head(draft, pixels)))
    (found,) = detect(model, [np.full((64, 32, 3), (0, 0, 204), np.uint8)])
    assert (found["classes"].tolist(), found["scores"].tolist()) == ([2], [pytest.approx(0.8)])


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_fp16_is_lifted(keep_io_types, toy_model, tmp_path, expected):
    onnx.save(
        convert_float_to_float16(onnx.load(toy_model), keep_io_types=keep_io_types), tmp_path / "half.onnx"
    )
    model = imported(tmp_path / "half.onnx")
    assert TensorProto.FLOAT16 not in {
        tensor.data_type for tensor in model.graphs["backbone"].graph.initializer
    }
    assert_same_detections(detect(model, FRAMES), expected)


def test_nodes_out_of_order_and_unused_weights(toy_model, tmp_path, expected):
    model = onnx.load(toy_model)
    model.graph.node.reverse()
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(9, np.float32), "unused"))
    onnx.save(model, tmp_path / "edited.onnx")
    model = imported(tmp_path / "edited.onnx")
    assert "unused" not in [tensor.name for tensor in model.graphs["backbone"].graph.initializer]
    assert_same_detections(detect(model, FRAMES), expected)


def test_a_graph_that_boxcar_stored_imports_again(toy_model, tmp_path, expected):
    onnx.save(
        imported(toy_then(fixed_reshape, toy_model, tmp_path, 1)).graphs["backbone"], tmp_path / "again.onnx"
    )
    assert_same_detections(detect(imported(tmp_path / "again.onnx", family="yolov8"), FRAMES), expected)


def test_external_data(toy_model, tmp_path, expected):
    path = tmp_path / "toy.onnx"
    onnx.save(onnx.load(toy_model), path, save_as_external_data=True, location="toy.data", size_threshold=0)
    assert_same_detections(detect(imported(path), FRAMES), expected)
    (tmp_path / "toy.data").unlink()
    with pytest.raises(InvalidInputError, match=r"keeps its weights in toy\.data"):
        imported(path)
