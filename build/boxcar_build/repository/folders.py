"""The folders that a detector has in a model repository."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar import InvalidInputError
from boxcar_build.repository.configs import configs_of
from boxcar_build.repository.deepstream import deepstream_files
from boxcar_build.repository.public_models import drop_in
from boxcar_build.repository.step_configs import step_name
from boxcar_server.layout import steps_of
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import PATH_KEYS, read_spec, spec_text, write_spec

CONFIG_FILE = "config.pbtxt"
VERSION = "1"

_BLOCK_BYTES = 1 << 16
_HEADER = "# Written by `boxcar build` for the detector {name}. Edit its boxcar.yaml, not this file.\n"
_OWNER = re.compile(rb"# Written by `boxcar build` for the detector (\S+)\. ")
_MODEL_PY = "from boxcar_server.model import TritonPythonModel  # noqa: F401\n"


def folder_names(spec: Spec) -> list[str]:
    return [config.name for config in configs_of(spec)]


def model_files(spec: Spec, configs: Iterable[ModelConfig]) -> dict[str, bytes]:
    """By its path in a repository, each file that Triton needs for these models, except graphs and plans."""
    files = {}
    for config in configs:
        text = text_format.MessageToString(config, use_short_repeated_primitives=True)
        files[f"{config.name}/{CONFIG_FILE}"] = _HEADER.format(name=spec.name) + text
        if config.backend == "python":
            files[f"{config.name}/{VERSION}/model.py"] = _MODEL_PY
            files[f"{config.name}/{VERSION}/{SPEC_FILE}"] = spec_text(spec)
        else:  # Triton needs the folder, and Git and object stores drop empty ones.
            files[f"{config.name}/{VERSION}/.keep"] = ""
    return {path: text.encode() for path, text in files.items()}


def write_files(repository: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).unlink(missing_ok=True)  # It may be a link to a stored file.
        (repository / path).write_bytes(content)


def write_detector(repository: Path, spec: Spec, network_files: Mapping[str, bytes], former: Path) -> None:
    """Write all of a detector's folders, none of which may exist yet, to replace those in `former`."""
    write_files(repository, model_files(spec, configs_of(spec)))
    for name, content in network_files.items():
        _link_or_write(network_folder(repository, spec) / name, content, network_folder(former, spec) / name)
    if "deepstream" in spec.outputs:
        for name, text in deepstream_files(spec).items():
            (repository / drop_in(spec, "deepstream").name / name).write_text(text, encoding="utf-8")
    write_spec(_relative_to(former.absolute() / spec.name, spec), repository / spec.name / SPEC_FILE)


def network_folder(repository: Path, spec: Spec, generation: str = "") -> Path:
    """Where the detector's graphs and plans are."""
    step = next(step for step in steps_of(spec) if step.runs_networks)
    return repository / step_name(spec, step, generation) / VERSION


def owner_of(folder: Path) -> str | None:
    """The name of the detector that a build wrote this folder for; None for anyone else's."""
    try:
        match = _OWNER.search((folder / CONFIG_FILE).read_bytes())
    except OSError:
        return None
    return match[1].decode() if match else None


def versions_of(folder: Path) -> list[Path]:
    """Any model's version folders, oldest first."""
    versions = (path for path in folder.glob("[0-9]*") if path.name.isdecimal() and path.is_dir())
    return sorted(versions, key=lambda path: int(path.name))


def model_folders(repository: Path) -> list[Path]:
    """All but hidden folders, such as .git."""
    if (repository / CONFIG_FILE).exists():
        raise InvalidInputError(f"{repository} is one model of a repository: give the folder that holds it")
    return sorted(path for path in repository.glob("[!.]*") if path.is_dir() and path.name != "lost+found")


def detectors_in(repository: Path) -> list[Spec]:
    folders = (file.parent for file in sorted(repository.glob(f"*/{SPEC_FILE}")))
    return [spec for folder in folders if (spec := built_spec(folder))]


def built_spec(folder: Path) -> Spec | None:
    """What a detector's folder was built with. Its own spec may have been edited since; a step's has not."""
    if owner_of(folder) != folder.name:
        return None
    copies = sorted(folder.parent.glob(f"*/{VERSION}/{SPEC_FILE}"))
    copy = next((file for file in copies if owner_of(file.parents[1]) == folder.name), folder / SPEC_FILE)
    return read_spec(copy)


def build_command(source: str | os.PathLike[str], repository: str | os.PathLike[str]) -> str:
    """For the user to paste into a shell."""
    return shlex.join(["boxcar", "build", os.fspath(source), "--out", os.fspath(repository)])


def edited_keys(written: Spec, built: Spec) -> list[str]:
    return [key for key, value in written if value != getattr(built, key) and key not in PATH_KEYS]


def _relative_to(folder: Path, spec: Spec) -> Spec:
    """Files that lie beside the spec move with the repository."""
    paths = {key: Path(name) for key in PATH_KEYS if isinstance(name := getattr(spec, key), str)}
    inside = {
        key: f"./{path.relative_to(folder)}" for key, path in paths.items() if path.is_relative_to(folder)
    }
    return spec.model_copy(update=inside)


def _link_or_write(path: Path, content: bytes, former: Path) -> None:
    """Writing a large graph to disk again would take most of an unchanged build's time."""
    with contextlib.suppress(OSError):
        if _holds(former, content):
            os.link(former.resolve(), path)
    if not path.exists():
        path.write_bytes(content)


def _holds(path: Path, content: bytes) -> bool:
    with path.open("rb") as file:
        starts = range(0, len(content) + 1, _BLOCK_BYTES)
        return all(file.read(_BLOCK_BYTES) == content[start : start + _BLOCK_BYTES] for start in starts)
