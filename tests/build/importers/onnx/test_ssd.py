import numpy as np
import onnx.version_converter
import onnxruntime
import pytest
import skimage.data

from boxcar import Client, InvalidInputError
from boxcar.contract.images import decode_image
from boxcar_server.families import blank_head
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.spec.file import read_spec
from boxcar_server.stages.common import letterbox_stage
from boxcar_server.stages.single import after_backbone
from boxcar_server.stages.stage import FOUND, FRAMES, TABLE, run_stages
from support import ROOT
from support.graphs import Draft, assert_same_detections, detect, imported

EXAMPLE = ROOT / "examples" / "ultraface.yaml"


@pytest.fixture(scope="module")
def ssd_file(data):
    return data / "models" / "ultraface-rfb-320-raw.onnx"


@pytest.fixture(scope="module")
def ssd(ssd_file):
    return imported(ssd_file, **read_spec(EXAMPLE).model_dump(exclude_unset=True))


def test_the_example_spec_finds_the_face(served, ssd_file):
    with Client(served(EXAMPLE, source=str(ssd_file)).grpc_url) as client:
        found = client.detect(skimage.data.astronaut())
    assert list(found.labels) == ["face"]
    assert found.class_ids.tolist() == [1]
    np.testing.assert_allclose(found.boxes_xyxy, [[178, 62, 272, 178]], atol=12)


def test_priors_come_row_by_row_and_are_clipped(ssd):
    priors = blank_head(ssd.spec).anchors_cxcywh
    assert priors[:4].tolist() == [[4, 4, 10, 10], [4, 4, 16, 16], [4, 4, 24, 24], [12, 4, 10, 10]]
    assert priors[-1].tolist() == [288, 210, 256, 240]


@pytest.mark.parametrize(("order", "box_format"), [([0, 1, 2, 3], "xyxy"), ([1, 0, 3, 2], "yxyx")])
def test_a_file_that_decodes_its_own_boxes_needs_no_priors(order, box_format, ssd, tmp_path):
    priors = blank_head(ssd.spec).anchors_cxcywh / [320, 240, 320, 240]
    draft = Draft(onnx.version_converter.convert_version(ssd.graphs["backbone"], 17))
    centres = draft.Add(draft.Mul(draft.columns("boxes", 0, 2), 0.1 * priors[:, 2:]), priors[:, :2])
    halves = draft.Mul(draft.Exp(draft.Mul(draft.columns("boxes", 2, 4), 0.2)), priors[:, 2:] / 2)
    corners = draft.Concat(draft.Sub(centres, halves), draft.Add(centres, halves), axis=2)
    path = draft.save(
        tmp_path / "decoded.onnx", {"where": draft.Gather(corners, order, axis=2), "what": "scores"}
    )
    model = imported(path, **ssd.spec.model_dump(include={"input", "defaults"}))
    assert (model.spec.family, model.spec.head.box_format) == ("ssd", box_format)
    frames = [skimage.data.astronaut()]
    assert_same_detections(detect(model, frames), detect(ssd, frames))


def test_without_priors_the_error_asks_for_them(ssd_file):
    with pytest.raises(InvalidInputError, match=r"offsets from priors.*`head.priors`"):
        imported(ssd_file)


def test_priors_that_do_not_fit_are_counted(ssd_file):
    with pytest.raises(InvalidInputError, match="lists 2400 priors, and the model has 4420"):
        imported(ssd_file, head={"priors": [{"rows": 30, "columns": 40, "sizes": [10, [16, 24]]}]})


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_kernels_and_twins_keep_exactly_the_same_boxes(ssd, data, dtype):
    import cupy

    on_cpu = ssd.spec.model_copy(update={"device": "cpu", "backend": "onnxruntime"})
    twins, kernels = after_backbone(on_cpu), after_backbone(ssd.spec.model_copy(update={"device": "gpu"}))
    session = onnxruntime.InferenceSession(ssd.graphs["backbone"].SerializeToString())
    info, total = model_info(on_cpu), 0
    for path in sorted((data / "coco" / "images").iterdir()):
        frame = decode_image(path.read_bytes())
        table = table_for([frame.shape[:2]], rules_for({"score_threshold": 0.1}, info), info.canvas)
        pixels = letterbox_stage(on_cpu).run({TABLE: table, FRAMES: [frame]})
        boxes, scores = session.run(["boxes", "scores"], dict(pixels))
        head = {"boxes": boxes.astype(dtype), "scores": scores.astype(dtype), TABLE: table}
        expected = run_stages(twins, head)[FOUND]
        found = run_stages(kernels, {name: cupy.asarray(array) for name, array in head.items()})[FOUND]
        count = expected.counts.item()
        assert found.counts.item() == count, path.name
        for field in ("boxes_xyxy", "scores", "classes"):
            got, wanted = getattr(found, field).get(), getattr(expected, field)
            np.testing.assert_array_equal(got[0, :count], wanted[0, :count], err_msg=path.name)
        total += count
    assert total > 1000
