"""The folders that a detector has in a model repository."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar import InvalidInputError
from boxcar_build.repository import commits
from boxcar_build.repository.configs import configs_of
from boxcar_build.repository.deepstream import deepstream_files
from boxcar_build.repository.public_models import drop_in
from boxcar_build.repository.step_configs import step_name
from boxcar_server.layout import steps_of
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import PATH_KEYS, read_spec, spec_text

CONFIG_FILE = commits.CONFIG_FILE
VERSION = "1"

_HEADER = "# Written by `boxcar build` for the detector {name}. Edit its boxcar.yaml, not this file.\n"
_OWNER = re.compile(rb"# Written by `boxcar build` for the detector (\S+)\. ")
_NAME = re.compile(rb'^name: "(.*)"', re.MULTILINE)
_MODEL_PY = "from boxcar_server.model import TritonPythonModel  # noqa: F401\n"


def config_text(spec: Spec, config: ModelConfig) -> str:
    text: str = text_format.MessageToString(config, use_short_repeated_primitives=True)
    return _HEADER.format(name=spec.name) + text


def model_files(spec: Spec, configs: Iterable[ModelConfig]) -> dict[str, bytes]:
    """By its path in a repository, each file that Triton needs for these models, except graphs and plans."""
    files = {}
    for config in configs:
        files[f"{config.name}/{CONFIG_FILE}"] = config_text(spec, config)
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


def detector_files(spec: Spec) -> dict[str, bytes]:
    """By its path in a repository, each file that a build makes of the spec alone."""
    files = model_files(spec, configs_of(spec))
    if "deepstream" in spec.outputs:
        folder = drop_in(spec, "deepstream").name
        files |= {f"{folder}/{name}": text.encode() for name, text in deepstream_files(spec).items()}
    return files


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


def folders_of(repository: Path, name: str) -> list[Path]:
    """Those that a build wrote for the detector."""
    return [
        each for each in sorted(repository.glob(f"{name}*")) if owner_of(each) == name and not is_copy(each)
    ]


def is_copy(folder: Path) -> bool:
    """Whether someone copied a built folder to this name. It is then theirs, and no model."""
    if owner_of(folder) is None:
        return False
    name = _NAME.search((folder / CONFIG_FILE).read_bytes())
    return name is not None and name[1] != os.fsencode(folder.name)


def detector_folders(repository: Path) -> list[Path]:
    """The folder of each detector, which holds its spec."""
    folders = (file.parent for file in sorted(repository.glob(f"*/{SPEC_FILE}")))
    return [folder for folder in folders if owner_of(folder) == folder.name]


def detectors_in(repository: Path) -> list[Spec]:
    with commits.settled(repository):
        return [spec for folder in detector_folders(repository) if (spec := built_spec(folder))]


def built_spec(folder: Path) -> Spec | None:
    """What a detector's folder was built with. Its own spec may have been edited since; a step's has not."""
    if owner_of(folder) != folder.name:
        return None
    return read_spec(spec_copy(folder.parent, folder.name) or folder / SPEC_FILE)


def spec_copy(repository: Path, name: str) -> Path | None:
    """The spec that the detector's steps run from."""
    return next(
        filter(Path.is_file, (each / VERSION / SPEC_FILE for each in folders_of(repository, name))), None
    )


def build_command(source: str | os.PathLike[str], repository: str | os.PathLike[str]) -> str:
    """For the user to paste into a shell."""
    return shlex.join(["boxcar", "build", os.fspath(source), "--out", os.fspath(repository)])


def edited_keys(written: Spec, built: Spec) -> list[str]:
    return [key for key, value in written if value != getattr(built, key) and key not in PATH_KEYS]
