"""Where a model's file is: on disk, or on the Hugging Face hub."""

import re
from pathlib import Path

from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar_build.cache import cache_dir
from boxcar_build.importers.onnx.loading import external_files

FORMS = (
    "an ONNX file, a boxcar.yaml, hf://owner/repo/file.onnx, the folder or name of a Hugging Face DETR, or "
    "torchvision:NAME"
)
HUB_ADDRESS = re.compile(r"hf://(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w.-]*))?/(?P<file>.+)")


def locate(source: str) -> Path:
    if source.startswith("hf://"):
        return _from_hub(source)
    if not source:
        raise InvalidInputError(f"The spec names no model. Give it a `source`: {FORMS}.")
    path = Path(source).expanduser()
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise InvalidInputError(f"{source} {fault}. A model is {FORMS}.")
    return path


def _from_hub(source: str) -> Path:
    address = HUB_ADDRESS.fullmatch(source)
    if not address or not source.lower().endswith(".onnx"):
        raise InvalidInputError(f"{source} should name an ONNX file, as hf://owner/repo/file.onnx does.")
    repo, revision, file = address.group("repo", "revision", "file")
    path = _download(repo, revision, Path(file))
    for name in external_files(path):
        _download(repo, revision, Path(file).parent / name)
    return path


def _download(repo: str, revision: str | None, file: Path) -> Path:
    import huggingface_hub

    if file.is_absolute() or ".." in file.parts:
        raise InvalidInputError(f"{file} lies outside the repository {repo}. Name a file inside it.")
    # The hub's own cache is made of links, through which onnx refuses to read external data.
    folder = cache_dir() / "hub" / repo / (revision or "main")
    try:
        return Path(
            huggingface_hub.hf_hub_download(repo, file.as_posix(), revision=revision, local_dir=folder)
        )
    except Exception as error:  # the library's errors share no narrower class
        raise BoxcarError(
            f"Cannot download {file} from {repo} on Hugging Face. Check the address and the network, and set "
            f"HF_TOKEN if the repository is private. The hub said: {' '.join(str(error).split()):.200}"
        ) from error
