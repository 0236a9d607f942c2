"""What the build inferred follows the model file. What the user gave or typed stays."""

import shutil

import numpy as np
import onnx
import pytest
import yaml
from onnx import numpy_helper

from boxcar import InvalidInputError
from boxcar_build import build
from boxcar_build.repository import graphs
from boxcar_build.repository.deriving import derive
from boxcar_server.spec.file import read_spec, read_spec_file
from support.repositories import contents, edit
from support.toy import write_toy_model

TRAINED, RETRAINED, MINE = ("red", "green", "blue"), ("blue", "green", "red"), ("x", "y", "z")


@pytest.fixture
def source(tmp_path):
    return write_toy_model(tmp_path / "toy.onnx")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "models"


@pytest.fixture
def file(source, out):
    build(source, out, device="cpu", limits={"max_batch": 4})
    return out / "detector" / "boxcar.yaml"


def as_format_1(file):
    """The first release wrote the same keys, with no record and no checksums."""
    keys = yaml.safe_load(file.read_text())
    del keys["record"]
    file.write_text(yaml.safe_dump(keys | {"format_version": 1}))
    file.with_name("boxcar.sha256").unlink()


def settings_in(file):
    return {key for key, origin in read_spec_file(file).origins.items() if origin in ("given", "edited")}


def test_a_rebuild_takes_the_labels_and_weights_of_a_retrained_model(source, out, file):
    before = contents(out)
    build(file, out)
    assert contents(out) == before
    assert settings_in(file) == {"source", "device", "limits.max_batch"}
    write_toy_model(source, labels=RETRAINED)
    source.write_bytes(source.read_bytes().replace(np.float32(-4).tobytes(), np.float32(-5).tobytes()))
    spec = build(file, out)
    assert (spec.labels, spec.limits.max_batch) == (RETRAINED, 4)
    assert np.float32(-5).tobytes() in (out / "detector_fused" / "1" / "backbone.onnx").read_bytes()


@pytest.mark.parametrize("labels", [MINE, TRAINED])
def test_given_labels_outlive_a_retrained_model_with_a_warning(source, out, file, caplog, labels):
    build(source, out, device="cpu", labels=labels)
    write_toy_model(source, labels=RETRAINED)
    assert build(file, out).labels == labels
    assert "replace the file's own, 'blue', 'green', 'red'" in caplog.text


def test_a_spec_tells_its_settings_wherever_it_is_copied_and_however_it_is_written(source, file, tmp_path):
    keys = yaml.safe_load(file.read_text())
    keys["defaults"]["score_threshold"], keys["input"]["std"] = 0.5, [255, 255, 255]
    (copy := tmp_path / "copy.yaml").write_text(yaml.safe_dump(keys))
    assert settings_in(copy) == settings_in(file) | {"defaults.score_threshold"}
    write_toy_model(source, labels=RETRAINED)
    spec = build(copy, tmp_path / "other")
    assert (spec.labels, spec.defaults.score_threshold) == (RETRAINED, 0.5)


@pytest.mark.parametrize("order", ["spec model spec", "model model", "other spec"])
def test_hand_edits_and_comments_are_kept_whatever_a_build_starts_from(source, out, file, tmp_path, order):
    (other := tmp_path / "other.yaml").write_text("source: toy.onnx\nmask_size: 32\n")
    edit(file, "score_threshold: 0.25", "score_threshold: 0.5  # tuned on the yard's camera")
    edit(file, "labels: [red, green, blue]", "# Ann's names\nlabels: [x, '# y', z]")
    for start in order.split():
        spec = build({"spec": file, "model": source, "other": other}[start], out, device="cpu")
        assert (spec.labels, spec.defaults.score_threshold) == (("x", "# y", "z"), 0.5)
        assert spec == read_spec(file)
    text = file.read_text()
    assert "  # tuned on the yard's camera\n  score_threshold: 0.5\n" in text
    assert "\n# Ann's names\nlabels:" in text and text.count("#") == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_that_was_saved_on_windows_keeps_its_comments_and_its_record(out, file, encoding):
    settings, text = settings_in(file), file.read_text().replace("device: cpu", "device: cpu # café")
    file.write_bytes(f"# ours\n{text}# the end".replace("\n", "\r\n").encode(encoding))
    build(file, out)
    assert settings_in(file) == settings
    assert {"# ours", "# café", "# the end"} < set(file.read_text("utf-8").splitlines())


def test_a_flag_wins_over_an_edit_and_overwrite_drops_it(source, out, file):
    edit(file, "max_batch: 4", "max_batch: 5")
    edit(file, "mask_size: 64", "mask_size: 32")
    spec = build(source, out, device="cpu", limits={"max_batch": 6})
    assert (spec.limits.max_batch, spec.mask_size) == (6, 32)
    assert build(file, out, overwrite=True).mask_size == 32
    assert build(source, out, device="cpu", overwrite=True).mask_size == 64


def test_edits_that_suit_one_model_are_not_put_on_another(source, out, file, tmp_path):
    edit(file, "labels: [red, green, blue]", "labels: [x, y, z]")
    other = write_toy_model(tmp_path / "other.onnx", labels=RETRAINED)
    with pytest.raises(
        InvalidInputError, match=r"boxcar.yaml has your labels for another model.*--overwrite"
    ):
        build(other, out, device="cpu")
    assert read_spec(file).labels == MINE


def test_a_spec_that_no_longer_reads_is_not_lost(source, out, file):
    edit(file, "max_batch: 4", "max_bacth: 4")
    with pytest.raises(InvalidInputError, match=r"max_bacth.*--overwrite"):
        build(source, out, device="cpu")
    assert build(source, out, device="cpu", overwrite=True) == read_spec(file)


def test_edits_that_were_not_built_do_not_reach_what_is_served(out, file, tmp_path, caplog):
    edit(file, "max_batch: 4", "max_bacth: 5")
    derived = derive(out, tmp_path / "first")
    derive(derived, tmp_path / "second")
    assert "not served" not in caplog.text
    edit(out / "detector_fused" / "config.pbtxt", "max_batch_size: 4", "max_batch_size: 5")
    assert contents(derive(out, tmp_path / "third")) == contents(derived)
    assert "detector_fused/config.pbtxt are not served" in caplog.text


def test_a_key_that_a_caller_sets_to_none_is_unset(out, file):
    assert build(file, out, serving={"instances": 3}).serving.instances == 3
    assert build(file, out, serving={"instances": None}).serving.instances is None


def test_an_edit_made_while_the_build_runs_is_not_lost(out, file, monkeypatch):
    def slow_import(*arguments, real=graphs.import_graphs):
        edit(file, "mask_size: 64", "mask_size: 32")
        return real(*arguments)

    monkeypatch.setattr(graphs, "import_graphs", slow_import)
    with pytest.raises(InvalidInputError, match=r"boxcar.yaml is in the way"):
        build(file, out)
    assert read_spec(file).mask_size == 32


def test_the_importer_hears_of_the_last_builds_preprocessing_while_it_stands(source, out, file, monkeypatch):
    def earlier_for(model, **keys):
        heard = []

        def listening(asked, module, earlier, real=graphs.import_graphs):
            heard.append(earlier)
            return real(asked, module, earlier)

        with monkeypatch.context() as patch:
            patch.setattr(graphs, "import_graphs", listening)
            build(model, out, device="cpu", **keys)
        return heard[0]

    pixels = read_spec(file).input
    assert earlier_for(file).input == earlier_for(source).input == pixels
    edit(file, "  channels: rgb\n", "")
    assert earlier_for(file) is None
    edit(file, "toy.onnx", write_toy_model(source.with_name("other.onnx")).name)
    assert earlier_for(file) is None


def test_a_rebuild_stays_on_its_device_until_that_is_edited(source, out):
    build(source, out, backend="tensorrt_plan")
    file = out / "detector" / "boxcar.yaml"
    assert (build(file, out).device, build(file, out, device="cpu").backend) == ("gpu", "onnxruntime")
    edit(file, "device: cpu", "device: auto")
    edit(file, "backend: onnxruntime", "backend: python")
    assert build(file, out).device == "gpu"


@pytest.mark.parametrize(("given", "after_retraining"), [({}, RETRAINED), ({"labels": MINE}, MINE)])
def test_a_format_1_spec_learns_from_an_unchanged_file_what_was_given(
    source, out, file, given, after_retraining
):
    before = build(source, out, device="cpu", defaults={"score_threshold": 0.4}, **given)
    as_format_1(file)
    assert build(file, out) == before
    write_toy_model(source, labels=RETRAINED)
    spec = build(file, out)
    assert (spec.labels, spec.defaults.score_threshold) == (after_retraining, 0.4)


@pytest.mark.parametrize(("cure", "labels"), [("delete", RETRAINED), ("flag", TRAINED), ("record", TRAINED)])
def test_a_format_1_spec_stops_when_the_file_disagrees(source, out, file, cure, labels):
    as_format_1(file)
    write_toy_model(source, labels=RETRAINED)
    before = contents(out)
    with pytest.raises(InvalidInputError, match=r"`labels` is \['red', .* gives \['blue', .*delete `labels`"):
        build(file, out)
    assert contents(out) == before
    keys = yaml.safe_load(file.read_text())
    if cure == "delete":
        del keys["labels"]
    file.write_text(yaml.safe_dump(keys) + "record: {}\n" * (cure == "record"))
    assert build(file, out, **{"labels": TRAINED} if cure == "flag" else {}).labels == labels


def test_a_spec_upgraded_without_its_model_still_stops_when_another_appears(source, out, file):
    as_format_1(file)
    shutil.move(source, source.with_name("elsewhere"))
    assert build(file, out).labels == TRAINED and "format_version: 2" in file.read_text()
    write_toy_model(source, labels=RETRAINED)
    with pytest.raises(InvalidInputError, match="disagrees"):
        build(file, out)


def test_a_format_1_spec_stops_when_the_file_now_takes_other_pixels(source, out, file):
    build(source, out, device="cpu", input={"channels": "bgr"})
    as_format_1(file)
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if (values := numpy_helper.to_array(tensor)).dtype == np.float32 and values.ndim == 4:
            tensor.CopyFrom(numpy_helper.from_array(values * np.float32(1.01), tensor.name))
    onnx.save(model, source)
    with pytest.raises(InvalidInputError, match=r"`input.channels` is bgr, but the file gives rgb"):
        build(file, out)
