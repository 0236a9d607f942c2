import pytest

from boxcar.contract.images import decode_image
from support.graphs import detect, imported


@pytest.fixture(scope="session")
def photo(data):
    return decode_image((data / "coco" / "images" / "000000000139.jpg").read_bytes())


@pytest.fixture(scope="session")
def expected(data, photo):
    """What YOLOv8n, as exported, finds in the photo at 320 x 256."""
    model = imported(data / "models" / "yolov8n.onnx", input={"height": 256, "width": 320})
    found = detect(model, [photo])
    assert {"tv", "chair", "person"} <= {model.spec.labels[index] for index in found[0]["classes"]}
    return found
