import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from PIL import Image

from boxcar_build.engines import precision
from boxcar_build.importers.models import import_model
from boxcar_server.families import read_head
from boxcar_server.spec import Spec
from support.engines import with_precision

MODELS = ["yolo26n-seg-raw", "yolo26n-end2end", "yolox_nano"]


def run(graph, pixels):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    outputs = session.run(None, {graph.graph.input[0].name: pixels})
    return dict(zip([output.name for output in graph.graph.output], outputs, strict=True))


def in_fp16(graph):
    """A strongly typed engine takes no node whose inputs differ in type, and nor does the full check."""
    converted = with_precision(graph, "fp16")
    onnx.checker.check_model(converted, full_check=True)
    ends = [*converted.graph.input, *converted.graph.output]
    assert {end.type.tensor_type.elem_type for end in ends} == {onnx.TensorProto.FLOAT16}
    return converted


def test_operators_that_stay_in_fp32_get_their_casts_in_order():
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        mixed (float[N,1,2,2] x) => (float[N,1,4,4] y) <float[4] scales = {1, 1, 2, 2}, float two = {2}> {
            larger = Resize(x, , scales)
            floored = Max(larger, two)
            y = Mul(floored, two)
        }
    """)
    pixels = np.float16([[[[1, 2], [3, 4]]]])
    assert run(in_fp16(graph), pixels)["y"][0, 0, ::2, ::2].tolist() == [[4, 4], [6, 8]]


@pytest.mark.parametrize("name", MODELS)
def test_fp16_finds_the_best_box_that_fp32_does(data, name):
    imported = import_model(Spec(source=str(data / "models" / f"{name}.onnx")))
    graph, canvas = imported.graphs["backbone"], imported.spec.input
    photo = Image.open(min((data / "coco" / "images").iterdir())).resize((canvas.width, canvas.height))
    pixels = ((np.float32(photo) - canvas.mean) / canvas.std).transpose(2, 0, 1)[None]
    full = read_head(run(graph, np.float32(pixels)), imported.spec)
    half = read_head(run(in_fp16(graph), np.float16(pixels)), imported.spec)
    scores = full.scores if full.objectness is None else full.scores * full.objectness
    best = np.unravel_index(scores.argmax(), scores.shape)
    assert scores[best] > 0.5
    assert half.scores[best] == pytest.approx(full.scores[best], abs=0.01)
    box = full.boxes[best[:2]]
    np.testing.assert_allclose(half.boxes[best[:2]], box, atol=0.01 * np.abs(box).max())


def test_fp32_layers_that_read_one_tensor_share_its_cast():
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        squares (float[2] x) => (float[2] y) { r = Relu(x) s = Mul(r, r) y = Div(s, r) }
    """)
    half = precision.in_fp16(graph, wide=[1, 2])
    onnx.checker.check_model(half, full_check=True)
    session = onnxruntime.InferenceSession(half.SerializeToString())
    assert session.run(None, {"x": np.float16([300, 2])})[0].tolist() == [300, 2]
