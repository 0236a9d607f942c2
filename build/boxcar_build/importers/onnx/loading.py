"""Opening an ONNX file, and saying what a file is when it is not one. Nothing in a file is executed."""

import re
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from boxcar.contract.errors import InvalidInputError

MAX_BYTES = 2_000_000_000  # what one protobuf message can hold, less a margin

EXPORT = "Export it to ONNX with the tool that trained it, such as `yolo export model=best.pt format=onnx`"
PYTORCH = (
    f"a PyTorch checkpoint, which Boxcar does not unpickle. {EXPORT}. For a torchvision R-CNN, build "
    "torchvision:NAME with this file as --weights"
)
ENGINE = "a TensorRT engine, which cannot be edited. Give the ONNX file that it was built from"
SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Run `git lfs pull` to fetch it",
    rb"PK\x03\x04.*(data\.pkl|constants\.pkl)|\x80[\x02-\x05]": PYTORCH,
    rb"PK\x03\x04|\x1f\x8b": "an archive. Unpack it and give the ONNX file inside",
    rb"[fp]trt|.{4}\{.*\}[fp]trt": ENGINE,
    rb"\s*<(!DOCTYPE|!doctype|html)": "a web page, saved in place of the model. Download the raw ONNX file",
    rb".{4}\x00{4}\{": f"a safetensors file, with weights but no graph. {EXPORT}",
    rb".{4}TFL3": f"a TensorFlow Lite model. {EXPORT}",
    rb"\xff\xd8\xff|\x89PNG": "a picture. Give the model here, as an ONNX file",
}
SUFFIXES = {
    ".pt": PYTORCH,
    ".pth": PYTORCH,
    ".ckpt": PYTORCH,
    ".engine": ENGINE,
    ".plan": ENGINE,
    ".trt": ENGINE,
}


def load_model(path: Path) -> onnx.ModelProto:
    """With its external data, and its local functions written out."""
    model = _parse(path)
    files = [path, *(path.parent / name for name in _locations(model))]
    if sum(file.stat().st_size for file in files if file.is_file()) > MAX_BYTES:
        raise InvalidInputError(
            f"{path} is over 2 GB with its external data, which is more than Boxcar takes. Export a smaller "
            "model."
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InvalidInputError(
            f"{path} keeps its weights in {', '.join(_locations(model)[:3])}, which must be beside it, "
            f"complete, and not a link: {error}"
        ) from error
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def external_files(path: Path) -> list[str]:
    """The files that hold the model's weights, relative to its folder."""
    return _locations(_parse(path))


def _locations(model: onnx.ModelProto) -> list[str]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _parse(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            start = file.read(4096)
        # An ONNX file opens with the tag of its first field, the IR version.
        if start.startswith(b"\x08") and path.stat().st_size <= MAX_BYTES:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            if model.graph.node and model.opset_import and _holds_text(model.graph):
                return model
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {path}: {error.strerror}. Give a file that this user can read."
        ) from error
    except DecodeError:
        pass
    raise InvalidInputError(f"{path} is {_identify(path, start)}.")


def _holds_text(graph: onnx.GraphProto) -> bool:
    """Protobuf hands over a name that is not UTF-8 as bytes."""
    names = [value.name for values in (graph.input, graph.output, graph.initializer) for value in values]
    for node in graph.node:
        names += [node.name, node.op_type, *node.input, *node.output, *(each.name for each in node.attribute)]
    return all(isinstance(name, str) for name in [graph.name, *names])


def _identify(path: Path, start: bytes) -> str:
    for signature, what in SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return what
    if not start:
        return "empty. Download or export the ONNX file again"
    if path.suffix.lower() in SUFFIXES:
        return SUFFIXES[path.suffix.lower()]
    if path.stat().st_size > MAX_BYTES:
        return f"over 2 GB, which no ONNX file is. {EXPORT}"
    if start.startswith(b"\x08"):
        return "a truncated or damaged ONNX file. Download or export it again"
    return f"not an ONNX file. {EXPORT}"
