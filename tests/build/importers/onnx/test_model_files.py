"""What is not a detector's ONNX file gets a message that says what it is."""

import io
import pickle
import random
import shutil
import zipfile
from pathlib import Path

import huggingface_hub
import onnx
import pytest
from onnx import TensorProto, helper

from boxcar import BoxcarError, InvalidInputError
from support.graphs import Draft, imported


def checkpoint():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("best/data.pkl", pickle.dumps({}))
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("best.pt", checkpoint(), "PyTorch checkpoint.*format=onnx"),
        ("renamed.onnx", checkpoint(), "PyTorch checkpoint"),
        ("old.pth", pickle.dumps({}), "PyTorch checkpoint"),
        ("model.engine", b"\x01\x02\x03", "TensorRT engine"),
        ("model.bin", b"ftrt\x00\x00", "TensorRT engine"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("lfs.pt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"\n<!DOCTYPE html>", "web page"),
        ("model.safetensors", b"\x08\x00\x00\x00\x00\x00\x00\x00{}      ", "safetensors"),
        ("model.onnx", b"", "empty"),
        ("notes.txt", b"hello", "not an ONNX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInputError, match=message):
        imported(tmp_path / name)


@pytest.mark.parametrize("kept", [0.0005, 0.5, 0.999])
def test_a_truncated_file(kept, toy_model, tmp_path):
    whole = toy_model.read_bytes()
    (tmp_path / "part.onnx").write_bytes(whole[: int(len(whole) * kept)])
    with pytest.raises(InvalidInputError, match="truncated"):
        imported(tmp_path / "part.onnx")


def test_a_damaged_file_imports_or_is_refused_in_words(toy_model, tmp_path):
    whole, chance, refused = toy_model.read_bytes(), random.Random(0), 0
    graph_bytes = [*range(700), *range(len(whole) - 400, len(whole))]
    for position in chance.sample(graph_bytes, 150):
        damaged = whole[:position] + bytes([chance.randrange(256)]) + whole[position + 1 :]
        (tmp_path / "damaged.onnx").write_bytes(damaged)
        try:
            imported(tmp_path / "damaged.onnx")
        except InvalidInputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "names no model"),
        ("missing.onnx", "does not exist"),
        (".", "is a folder"),
        ("hf://owner/repo/model.pt", "should name an ONNX file"),
        ("hf://owner/repo/../../other.onnx", "outside the repository"),
    ],
)
def test_a_source_that_leads_nowhere(source, message):
    with pytest.raises(BoxcarError, match=message):
        imported(source)


def test_external_data_is_downloaded_with_its_model(toy_model, tmp_path, monkeypatch):
    def download(repo, file, *, revision, local_dir):
        Path(local_dir, file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(tmp_path / repo / revision / file, Path(local_dir, file))

    path = tmp_path / "owner/repo/v2/onnx/toy.onnx"
    path.parent.mkdir(parents=True)
    onnx.save(onnx.load(toy_model), path, save_as_external_data=True, location="toy.data", size_threshold=0)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert imported("hf://owner/repo@v2/onnx/toy.onnx").spec.labels == ("red", "green", "blue")
    with pytest.raises(BoxcarError, match=r"Cannot download other\.onnx from owner/repo"):
        imported("hf://owner/repo@v2/other.onnx")


def test_an_input_that_is_no_picture(tmp_path):
    draft = Draft.blank([1, 4, 64, 64])
    with pytest.raises(InvalidInputError, match=r"takes x \[1, 4, 64, 64\]. Export it"):
        imported(draft.save(tmp_path / "grey.onnx", {"out": draft.Relu("x")}))


def test_a_second_input_that_is_not_understood(toy_model, tmp_path):
    draft = Draft.of(toy_model)
    draft.model.graph.input.append(helper.make_tensor_value_info("gain", TensorProto.FLOAT, [1]))
    with pytest.raises(InvalidInputError, match="also takes gain"):
        imported(draft.save(tmp_path / "two.onnx", {"out": draft.Mul("output0", "gain")}))
