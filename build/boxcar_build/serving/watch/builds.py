"""Telling from the files' sizes and times that a detector has been built again."""

import contextlib
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build.repository.commits import settled
from boxcar_build.repository.folders import CONFIG_FILE, VERSION, owner_of

Stamp = frozenset[tuple[str, int, int]]


def stamp_of(*files: Path) -> Stamp:
    return frozenset((str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files)


def detector_stamps(repository: Path) -> dict[str, Stamp] | None:
    """By name, of the files that are served, whether a build wrote them or someone copied them in.

    None while the repository cannot be read, as when its mount has gone. The spec beside a detector's
    config is left out: editing it changes nothing until the next build.
    """
    files: dict[str, list[Path]] = {}
    with contextlib.suppress(OSError, BoxcarError), settled(repository):
        for folder in repository.iterdir():
            if (owner := owner_of(folder)) and f"{folder.name}_".startswith(f"{owner}_"):
                stored = (file for file in (folder / VERSION).glob("[!.]*") if file.is_file())
                files.setdefault(owner, []).extend([folder / CONFIG_FILE, *stored])
        return {name: stamp_of(*own) for name, own in files.items() if repository / name / CONFIG_FILE in own}
    return None
