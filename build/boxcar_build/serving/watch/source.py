"""What a server is started on: a repository, or a model that is built into one."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from boxcar import InvalidInputError
from boxcar_build.repository.building import build
from boxcar_build.repository.folders import CONFIG_FILE, build_command, model_folders, versions_of
from boxcar_build.serving.watch.builds import Stamp, detector_stamps, stamp_of
from boxcar_build.serving.watch.changes import Changes


@dataclass(frozen=True)
class Watched:
    repository: Path
    detectors: Changes
    model_file: Changes
    """Of the file that the repository was built from, if the server was started on one."""
    rebuild: Callable[[], object]


def open_source(
    source: str | os.PathLike[str], built: Path, sample: Sequence[str], *, must_be_local: bool
) -> Watched:
    """Files are stamped before they are read, so that a change in between is seen as one."""
    path = Path(source).expanduser().absolute()
    is_file = path.is_file()
    if must_be_local and not path.exists():
        raise InvalidInputError(
            f"--watch needs a repository or a model's file, and there is none at {source}"
        )
    model_file = Changes(functools.partial(_file_stamps, path) if is_file else dict)
    rebuild = functools.partial(build, path if is_file else source, built, sample=sample)
    if not path.is_dir():
        rebuild()
        path = built
    elif not any(versions_of(model) or (model / CONFIG_FILE).exists() for model in model_folders(path)):
        raise InvalidInputError(f"{source} holds no models. Write some with: {build_command('MODEL', path)}")
    return Watched(path, Changes(functools.partial(detector_stamps, path)), model_file, rebuild)


def _file_stamps(file: Path) -> dict[str, Stamp] | None:
    with contextlib.suppress(OSError):
        return {str(file): stamp_of(file)}
    return None
