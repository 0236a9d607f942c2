import pytest

from boxcar import InvalidInputError
from boxcar_server.spec import Spec
from boxcar_server.spec.file import parse_spec, read_spec, write_spec
from boxcar_server.spec.labels import read_labels
from support.graphs import imported

AWKWARD = ("no", "007", "null", "1e3", "on: off", "café", "~", "#1")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="boxcar.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_a_built_spec_survives_the_file(tmp_path, toy_model):
    priors = [{"rows": 2, "columns": 2, "sizes": [3, [4, 5]]}]
    spec = imported(toy_model, head={"priors": priors, "strides": []}).spec
    spec = spec.model_copy(update={"labels": (*AWKWARD, "", " padded ", "two\nlines")})
    write_spec(spec, tmp_path / "boxcar.yaml")
    assert read_spec(tmp_path / "boxcar.yaml") == spec


def test_only_the_keys_typed_count_as_given(saved):
    spec = read_spec(saved("input:\n  width: 320\nhead:\nfamily: ~\ndefaults: {score_threshold: 1e-3}"))
    assert spec.model_dump(exclude_unset=True) == {
        "input": {"width": 320},
        "defaults": {"score_threshold": 0.001},
    }


def test_labels_are_the_text_that_was_typed(saved):
    spec = read_spec(saved("name: 007\nlabels: [no, 007, null, 1e3, 'on: off', café, ~, '#1']"))
    assert (spec.name, spec.labels) == ("007", AWKWARD)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(saved, encoding):
    assert read_spec(saved("labels:\r\n  - café\r\n".encode(encoding))) == Spec(labels=("café",))


def test_paths_start_at_the_file(saved, tmp_path):
    saved("a\nb\n", "names")
    spec = read_spec(saved("source: run-10:30/a.onnx\nweights: best.pt\nlabels: names"))
    assert (spec.source, spec.weights) == (str(tmp_path / "run-10:30/a.onnx"), str(tmp_path / "best.pt"))
    assert spec.labels == ("a", "b")


@pytest.mark.parametrize("source", ["hf://a/b/c.onnx", "torchvision:x", "facebook/detr-resnet-50", "/a.onnx"])
def test_what_is_no_relative_path_is_left_alone(saved, source):
    assert read_spec(saved(f"source: {source}")).source == source


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}, *a{i}]\n" for i in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ninput:\n  hieght: 3", r"line 3: `input.hieght` is not a key. Did you mean `height`"),
        ("max_batch: 2", r"line 1: .*Did you mean `limits.max_batch`"),
        ("limits: {zzz: 2}", r"The keys here are max_batch, "),
        ("head:\n  priors:\n    - {rows: 1, columns: 1, sizes: [2], strid: 1}", r"line 3: .*mean `stride`"),
        ("head:\n  priors:\n    - {rows: 1, sizes: [2]}", r"line 3: `head.priors.0.columns` is missing"),
        ("name: café", r"line 1: `name` cannot be 'café': use up to 100 ASCII letters"),
        ("\nprecision: fp64", r"line 2: `precision` cannot be 'fp64'.*'fp16'"),
        ("defaults:\n  iou_threshold: .nan", r"line 2: `defaults.iou_threshold`"),
        ("input: {mean: [1, 2]}", r"line 1: `input.mean.2` is missing"),
        ("format_version: 3\nnew_key: 1", r"line 1: format_version is 3.*Upgrade"),
        ("name: a\nsource: b\nname: c", r"line 1: `name` is given again on line 3"),
        ("input:\n\theight: 3", r"not valid YAML: line 2"),
        ("labels: {0: a, 2: c}", r"no name for class 1"),
        ("labels: missing.txt", r"Cannot read .*missing.txt"),
        ("- a\n- b", r"not a spec"),
        (b"name: caf\xe9", r"UTF-8"),
        ("name: !!python/object/apply:os.getcwd []", r"`name` cannot be"),
        ("a: &a [*a]", r"too many values"),
        pytest.param(BOMB, r"too many values", id="aliases"),
        pytest.param("a: " + "[" * 5000, r"nested too deeply", id="nesting"),
        pytest.param("#" * 2_000_000, r"over 1 MiB", id="size"),
    ],
)
def test_a_fault_is_named(saved, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_spec(saved(text))


def test_a_callers_keys_get_the_same_help():
    with pytest.raises(InvalidInputError, match=r"^`topolgy` is not a key. Did you mean `topology`"):
        parse_spec({"topolgy": "fused"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "no\nhot dog\n"),
        ("coco.names", "\ufeffno \r\n\r\n hot dog\r\n\r\n"),
        ("data.yaml", "path: ../data\nnc: 2\nnames: [no, hot dog]"),
        ("DATA.YML", "names:\n  1: hot dog\n  0: no\ndownload: |\n  import os"),
        ("config.json", '{"id2label": {"1": "hot dog", "0": "no"}, "label2id": {"no": 0}}'),
        ("list.json", '\ufeff[\n\t"no",\n\t"hot dog"\n]'),
        ("numbered.txt", "0: no\n1  hot dog\n"),
        ("pasted.yaml", "names: [' no', hot\u00a0dog]"),
    ],
)
def test_labels_come_from_the_files_that_people_have(saved, name, content):
    assert read_labels(saved(content, name)) == ("no", "hot dog")


def test_numbers_that_are_not_the_ids_stay_in_their_labels(saved):
    assert read_labels(saved("0 stars\n5 stars\n", "labels.txt")) == ("0 stars", "5 stars")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n", "no labels"),
        ("a.yaml", "nc: 2", "no labels"),
        ("a.yaml", "names:\n  0: a\n  1:\n", "no name for class 1"),
        ("a.json", '{"id2label": {"0": null}}', "no labels"),
        ("a.json", '["a",', "not valid JSON.*line 1"),
        ("a.txt", "a".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_without_labels_is_refused(saved, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_labels(saved(content, name))
