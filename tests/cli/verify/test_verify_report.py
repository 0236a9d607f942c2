"""What verify says of its inputs, and the page that it writes."""

import shutil
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from boxcar import BoxcarError
from boxcar_build import build
from boxcar_cli.tools.verify.page import report_page
from boxcar_cli.tools.verify.running import verify


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href") or name[:2] == "on"]

    def handle_data(self, data):
        self.text += data


def change_weights(toy_model, change, path):
    model = onnx.load(toy_model)
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == "to_rows")
    weights.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weights)), weights.name))
    onnx.save(model, path)


def test_names_and_labels_stay_text_and_the_page_needs_no_other_file(
    toy_server, spec_file, patches, tmp_path
):
    label, name = '"><script>é</script>', "<i onload='x'>&amp;\udcff.png"
    model = spec_file(labels=[label, "green", "blue"], defaults={"iou_threshold": 0.1})
    report = verify(model, [str(shutil.copy(patches, tmp_path / name))], url=toy_server.grpc_url)
    page = Page(report_page(report))
    assert not page.tags & {"script", "i", "link"}
    assert label in page.text and "<i onload='x'>&amp;" in page.text
    assert page.addresses and all(each.startswith("data:image/jpeg;base64,") for each in page.addresses)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (np.zeros_like, "scores are all zero or NaN"),
        (lambda weights: weights / 10, "best score is 0.09, under the threshold of 0.25"),
    ],
)
def test_a_model_that_is_broken_in_itself_gets_a_warning(
    toy_server, toy_model, patches, tmp_path, change, warning
):
    change_weights(toy_model, change, tmp_path / "broken.onnx")
    report = verify(tmp_path / "broken.onnx", [patches], url=toy_server.grpc_url)
    assert any(warning in said for said in report.warnings), report.warnings


def test_a_built_repository_is_held_against_the_file_that_it_came_from(toy_model, patches, tmp_path):
    source = shutil.copy(toy_model, tmp_path / "model.onnx")
    build(source, tmp_path / "repository", name="toy", topology="fused")
    change_weights(toy_model, lambda weights: weights * 0.9, source)
    assert verify(tmp_path / "repository", [patches]).first_difference.name == "head"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("missing.jpg", "no such file"),
        ("empty.jpg", "empty.jpg: the image file is empty"),
        ("0", "is not a file"),
    ],
)
def test_a_bad_source_is_named(toy_server, toy_model, tmp_path, monkeypatch, source, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(BoxcarError, match=said):
        verify(toy_model, [source], url=toy_server.grpc_url)
