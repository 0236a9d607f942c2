"""Post-training quantisation by onnxruntime, in the form that TensorRT fuses.

A layer's input and weights each pass through a symmetric Q/DQ pair. Its bias and output do not.
"""

import contextlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from boxcar import InvalidInputError
from boxcar_build.engines.precision import fold_constants
from boxcar_build.engines.qdq import with_qdq_opset
from boxcar_build.importers.onnx.graph import attributes_of, producers, upstream
from boxcar_build.importers.onnx.operators import QDQ
from boxcar_server.ops.letterbox import letterbox
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.spec import Spec

log = logging.getLogger(__name__)

LAYERS = ["Conv", "Gemm", "MatMul"]
FEW_FRAMES = 16
_LARGEST_INT8, _LARGEST_FP8 = 127, 448
_CHANNEL_STEP = 16


def calibrate(backbone: bytes, spec: Spec, frames: Iterable[NDArray[np.uint8]]) -> bytes:
    """The FP32 graph with Q/DQ nodes whose ranges fit these RGB frames."""
    model = with_qdq_opset(fold_constants(onnx.load_from_string(backbone)))
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"  # the quantiser goes by names, which a file need not give
    layers = _layers_to_quantize(model)
    if not layers:
        raise InvalidInputError(f"the model has no layer that {spec.precision} would speed up: use fp16")
    canvases = _Canvases(model.graph.input[0].name, spec, iter(frames))
    model = _with_int8_pairs(model, layers, canvases, averaged=spec.precision == "int8")
    log.info("precision: %d layers in %s, from %d frames", len(layers), spec.precision, canvases.count)
    if canvases.count < FEW_FRAMES:
        log.warning("so few frames may not show the range of values that occur: give a hundred or more")
    if spec.precision == "fp8":
        _int8_to_fp8(model)
    return bytes(model.SerializeToString())


class _Canvases(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Frames as the server will pre-process them."""

    def __init__(self, input_name: str, spec: Spec, frames: Iterator[NDArray[np.uint8]]) -> None:
        self._name, self._recipe, self._frames = input_name, spec.input, frames
        self._rules = rules_for({}, model_info(spec))
        self.count = 0

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        frame = next(self._frames, None)
        if frame is None:
            return None
        self.count += 1
        table = table_for([(frame.shape[0], frame.shape[1])], self._rules, self._recipe.canvas)
        return {self._name: letterbox([frame], table, recipe=self._recipe, dtype="float32")}


def _layers_to_quantize(model: onnx.ModelProto) -> list[str]:
    """All with weights but those that predict: their outputs are boxes and scores, with no layer after.

    A layer on a softmax is no layer here. It is a weighted mean, as in YOLOv8's box distributions.
    """
    weights, makers = {tensor.name: tensor for tensor in model.graph.initializer}, producers(model)
    layers = [
        node
        for node in model.graph.node
        if node.op_type in LAYERS and node.input[1] in weights and not _is_softmax(node.input[0], makers)
    ]
    hidden = upstream(model, [node.input[0] for node in layers])
    return [
        node.name
        for node in layers
        if node.output[0] in hidden and _suits_8_bits(node, weights[node.input[1]])
    ]


def _is_softmax(name: str, makers: dict[str, onnx.NodeProto]) -> bool:
    while name in makers and makers[name].op_type in ("Transpose", "Reshape"):
        name = makers[name].input[0]
    return name in makers and makers[name].op_type == "Softmax"


def _suits_8_bits(layer: onnx.NodeProto, weights: onnx.TensorProto) -> bool:
    """The stem and grouped convolutions lose the most accuracy, and fit 8-bit kernels the worst."""
    aligned = all(size % _CHANNEL_STEP == 0 for size in weights.dims[:2])
    return aligned and bool(attributes_of(layer).get("group", 1) == 1)


def _with_int8_pairs(
    model: onnx.ModelProto, layers: list[str], canvases: _Canvases, *, averaged: bool
) -> onnx.ModelProto:
    """A range is the largest of the frames' peaks or, where steps are too few to spare, their mean."""
    options = {
        "ActivationSymmetric": True,
        "AddQDQPairToWeight": True,
        "CalibMovingAverage": averaged,
        "OpTypesToExcludeOutputQuantization": LAYERS,
        "QuantizeBias": False,
    }
    with tempfile.TemporaryDirectory() as folder, _root_logger_muted():
        before, after = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, before)
        quantization.quantize_static(
            before,
            after,
            canvases,
            op_types_to_quantize=LAYERS,
            nodes_to_quantize=layers,
            per_channel=True,
            extra_options=options,
        )
        return onnx.load(after)


@contextlib.contextmanager
def _root_logger_muted() -> Iterator[None]:
    """The quantiser logs to the root logger, which would then gain a handler and repeat all our lines."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _int8_to_fp8(model: onnx.ModelProto) -> None:
    """Stretch each range over E4M3's. onnxruntime's own FP8 scales fit the spread, and clip the peaks."""
    pairs = [node for node in model.graph.node if node.op_type in QDQ]
    scales, zeros = ({node.input[place] for node in pairs} for place in (1, 2))
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if tensor.name in scales:
            stretched = np.asarray(values * _LARGEST_INT8 / _LARGEST_FP8, np.float32)
            tensor.CopyFrom(numpy_helper.from_array(stretched, tensor.name))
        elif tensor.name in zeros:
            zero = bytes(values.size)
            tensor.CopyFrom(
                helper.make_tensor(tensor.name, TensorProto.FLOAT8E4M3FN, values.shape, zero, True)
            )
    del model.graph.value_info[:]
