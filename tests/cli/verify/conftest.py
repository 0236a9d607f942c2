import pytest
import yaml
from PIL import Image

from support.toy import toy_frame


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    """A wide picture, so that it is padded. Its two red boxes overlap by 0.2, or 0.238 with edge pixels."""
    frame = toy_frame((2, 1, 0, 0.9), (2, 2, 0, 0.8), (4, 5, 2, 0.7), (5, 1, 1, 0.5))[8:-8]
    path = tmp_path_factory.mktemp("pictures") / "patches.png"
    Image.fromarray(frame).save(path)
    return str(path)


@pytest.fixture(scope="session")
def spec_file(tmp_path_factory, toy_model):
    def write(**keys):
        path = tmp_path_factory.mktemp("spec") / "boxcar.yaml"
        path.write_text(yaml.safe_dump({"source": str(toy_model), **keys}))
        return path

    return write
