"""DeepStream cannot run in these tests, so they do with its config what nvinferserver does."""

import re
import runpy
import struct

import numpy as np
import pytest
import tritonclient.grpc as grpc

from boxcar import BoxcarError
from boxcar_build import build, serve
from support import ROOT
from support.toy import toy_box, toy_frame

PROBE = ROOT / "deploy" / "deepstream" / "mask_probe.py"
PATCHES = [(3, 1, 2, 0.9), (4, 6, 0, 0.6)]


@pytest.fixture(scope="module")
def deployed(toy_model, tmp_path_factory):
    repository = tmp_path_factory.mktemp("deepstream") / "models"
    labels = ["red;crimson", "green\nlime", "blue"]
    build(toy_model, repository, name="toy", outputs=["deepstream"], labels=labels, topology="fused")
    with serve(repository) as server, grpc.InferenceServerClient(server.grpc_url[len("grpc://") :]) as triton:
        yield repository / "toy_deepstream", triton


def setting(config, key):
    return re.search(rf"\b{key}: (\[.*?\]|\S+)", config)[1].strip('"')


def ask_as_deepstream(triton, config, frames):
    """Outputs are asked for, and handed on, in alphabetical order."""
    offsets = np.float32(setting(config, "channel_offsets").strip("[]").split(","))
    pixels = np.float32(setting(config, "scale_factor")) * (np.stack(frames) - offsets)
    tensor = grpc.InferInput(setting(config, "tensor_name"), [len(frames), 3, 64, 64], "FP32")
    tensor.set_data_from_numpy(pixels.transpose(0, 3, 1, 2))
    names = sorted(re.findall(r'name: "(\w+)"', setting(config, "outputs")))
    outputs = [grpc.InferRequestedOutput(name) for name in names]
    return names, triton.infer(setting(config, "model_name"), [tensor], outputs=outputs)


def parse_as_the_stock_parser(layers, class_count):
    """It wants exactly four buffers, takes them by position, and casts them without a look at their types."""
    count, boxes, scores, classes = layers
    for row in range(struct.unpack_from("i", count)[0]):
        class_id = int(struct.unpack_from("f", classes, 4 * row)[0])
        if class_id < class_count:
            yield (
                *struct.unpack_from("4f", boxes, 16 * row),
                *struct.unpack_from("f", scores, 4 * row),
                class_id,
            )


def test_the_stock_parser_reads_the_raw_response(deployed):
    folder, triton = deployed
    config = (folder / "nvinferserver.txt").read_text()
    assert setting(config, "custom_parse_bbox_func") == "NvDsInferParseYoloV5CustomBatchedNMSTLT"
    names, result = ask_as_deepstream(triton, config, [toy_frame(), toy_frame(*PATCHES)])
    response = result.get_response()
    raw = dict(zip([output.name for output in response.outputs], response.raw_output_contents, strict=True))
    halves = [np.frombuffer(raw[name], np.uint8).reshape(2, -1) for name in names]
    classes = int(setting(config, "num_detected_classes"))
    blank, busy = (list(parse_as_the_stock_parser(layers, classes)) for layers in zip(*halves, strict=True))
    assert blank == []
    expected = [(*toy_box(row, column), score, class_id) for row, column, class_id, score in PATCHES]
    np.testing.assert_allclose(busy, expected, atol=0.01)
    assert (folder / setting(config, "labelfile_path")).read_text() == "red,crimson\ngreen lime\nblue\n"


def test_the_probe_places_boxes_and_masks_in_the_frame(deployed):
    folder, triton = deployed
    config = (folder / "nvinferserver_masks.txt").read_text()
    assert setting(config, "output_tensor_meta") == "true"
    names, result = ask_as_deepstream(triton, config, [toy_frame((2, 1, 2, 0.9))])
    probe = runpy.run_path(str(PROBE))["MaskProbe"](["r", "g", "b"], canvas_hw=(64, 64), frame_hw=(320, 640))
    ((box, _, class_id, mask),) = probe.objects({name: result.as_numpy(name)[0] for name in names})
    assert (box.tolist(), class_id, mask.dtype) == ([60, 0, 180, 100], 2, np.float32)
    rows, columns = np.nonzero(mask > 0.5)
    corners = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) / mask.shape[::-1]
    np.testing.assert_allclose(box[:2] + corners * (box[2:] - box[:2]), [[80, 0], [160, 80]], atol=12)


@pytest.mark.parametrize(
    ("resize", "keeps_aspect", "symmetric"),
    [("letterbox", "1", "1"), ("corner", "1", "0"), ("stretch", "0", "0")],
)
def test_the_config_carries_the_pre_processing(toy_model, tmp_path, caplog, resize, keeps_aspect, symmetric):
    pixels = {"resize": resize, "channels": "bgr", "mean": [1, 2, 3], "std": [256] * 3}
    build(toy_model, tmp_path, device="cpu", outputs=["deepstream"], input=pixels)
    config = (tmp_path / "detector_deepstream" / "nvinferserver.txt").read_text()
    keys = "network_format", "maintain_aspect_ratio", "symmetric_padding", "scale_factor", "channel_offsets"
    expected = ["IMAGE_FORMAT_BGR", keeps_aspect, symmetric, str(1 / 256), "[1.0, 2.0, 3.0]"]
    assert [setting(config, key) for key in keys] == expected
    assert ("pads with black" in caplog.text) == (resize != "stretch")


def test_a_scale_for_each_channel_is_approximated_or_refused(toy_model, tmp_path, caplog):
    build(toy_model, tmp_path, device="cpu", outputs=["deepstream"], input={"std": [260, 255, 255]})
    assert "1.3% off" in caplog.text
    with pytest.raises(BoxcarError, match="one factor"):
        build(toy_model, tmp_path, device="cpu", outputs=["deepstream"], input={"std": [255, 255, 510]})
