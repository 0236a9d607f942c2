"""Telling from the files' sizes and times that a detector has been built again."""

import contextlib
import fcntl
import os
from pathlib import Path

from boxcar_build.repository.folders import CONFIG_FILE, VERSION, owner_of
from boxcar_build.repository.publishing import LOCK_FILE

Stamp = frozenset[tuple[str, int, int]]


def stamp_of(*files: Path) -> Stamp:
    return frozenset((str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files)


def detector_stamps(repository: Path) -> dict[str, Stamp] | None:
    """By name, of the files that a build writes. None while the repository changes or cannot be read.

    The spec beside a detector's config is left out: editing it changes nothing until the next build.
    """
    files: dict[str, list[Path]] = {}
    try:
        if _is_being_written(repository):
            return None
        for folder in repository.iterdir():
            if not folder.name.startswith(".") and (owner := owner_of(folder)):
                stored = (file for file in (folder / VERSION).glob("[!.]*") if file.is_file())
                files.setdefault(owner, []).extend([folder / CONFIG_FILE, *stored])
        return {name: stamp_of(*own) for name, own in files.items() if repository / name / CONFIG_FILE in own}
    except OSError:
        return None


def _is_being_written(repository: Path) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        lock = os.open(repository / LOCK_FILE, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # A mount without locks has no build that holds one.
            return isinstance(error, BlockingIOError)
        finally:
            os.close(lock)
    return False
