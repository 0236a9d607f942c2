"""Replacing a detector's folders so that, whenever a build stops, the repository is the old or the new."""

import contextlib
import ctypes
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from boxcar import BoxcarError, InvalidInputError
from boxcar_build.repository.folders import CONFIG_FILE, owner_of, versions_of

log = logging.getLogger(__name__)

LOCK_FILE = ".boxcar.lock"
_DRAFT = ".boxcar-draft"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_folders(repository: Path, name: str, folders: list[str]) -> None:
    """Refuse to take over a folder that another detector has, or that no build made."""
    if repository.exists() and not repository.is_dir():
        raise InvalidInputError(f"{repository} is a file: --out takes the folder of a model repository")
    if (repository / CONFIG_FILE).exists():
        raise InvalidInputError(f"{repository} is one model of a repository: --out takes the folder above")
    for folder in (repository / folder for folder in folders):
        owner = owner_of(folder)
        if os.path.lexists(folder) and owner != name:
            holder = f"belongs to the detector {owner}" if owner else "was not made by boxcar build"
            raise InvalidInputError(
                f"the detector {name} needs {folder}, which {holder}: choose another --name or --out"
            )


def publish(repository: Path, name: str, write: Callable[[Path], None]) -> None:
    """Have `write` fill an empty folder, and put what it made in place of the detector's folders."""
    repository = repository.resolve()
    try:
        repository.mkdir(parents=True, exist_ok=True)
        with FileLock(repository / LOCK_FILE), _draft_folder(repository) as draft:
            write(draft / "new")
            check_folders(repository, name, [folder.name for folder in (draft / "new").iterdir()])
            _keep_added_files(repository / name, draft / "new" / name)
            _flush(draft / "new")
            _commit(repository, name, draft)
    except OSError as error:
        raise BoxcarError(
            f"cannot write to {repository}: {error.strerror or error}. What it held is unchanged."
        ) from error


@contextlib.contextmanager
def _draft_folder(repository: Path) -> Iterator[Path]:
    """On the repository's mount, but not directly in it: Triton takes every folder there for a model."""
    beside = repository.parent / f".{repository.name}{_DRAFT}"
    ours = [folder for folder in sorted(repository.iterdir()) if owner_of(folder)]
    places = [beside, *(folder / _DRAFT for folder in [*ours, repository])]

    def clear() -> None:
        for place in places:
            shutil.rmtree(place, ignore_errors=True)

    clear()  # what a killed build left
    try:
        draft = beside if _can_link(repository / LOCK_FILE, beside) else places[1]
        (draft / "old").mkdir(parents=True)
        yield draft
    finally:
        clear()


def _can_link(file: Path, new_folder: Path) -> bool:
    try:
        new_folder.mkdir()
        os.link(file, new_folder / file.name)
    except OSError:
        return False
    return True


def _keep_added_files(old: Path, new: Path) -> None:
    """A spec's paths start at its folder, so that is where people put the model file and its labels."""
    for path in old.glob("*"):
        if path.name == _DRAFT or (new / path.name).exists():
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            shutil.copy2(path, new / path.name, follow_symlinks=False)


def _flush(folder: Path) -> None:
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


def _commit(repository: Path, name: str, draft: Path) -> None:
    """A detector is several folders, and only one rename is atomic. So a linked copy stands in for the
    repository while its folders are changed, and one exchange brings it back with all of them."""
    folders = (path for path in sorted(repository.iterdir()) if path.is_dir() and path != draft)
    strays = [folder.name for folder in folders if not versions_of(folder)]
    if strays:  # it may be a home or a project, and too large to link
        log.warning("Triton takes every folder of %s for a model, and fails on %s", repository, strays[0])
    if draft.is_relative_to(repository):
        _swap_folders(repository, name, draft.rename(repository / _DRAFT))
    elif not strays and _stand_in_for(repository, aside := draft / "aside"):
        try:
            _swap_folders(aside, name, draft)
        finally:
            _exchange(repository, aside)
    else:
        _swap_folders(repository, name, draft)


def _stand_in_for(repository: Path, aside: Path) -> bool:
    try:
        shutil.copytree(repository, aside, symlinks=True, copy_function=os.link)
        _exchange(repository, aside)
    except (OSError, AttributeError) as error:  # NFS, for one; or a C library without renameat2
        log.debug("replacing folders one by one: %s", error)
        return False
    return True


def _exchange(first: Path, second: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _swap_folders(repository: Path, name: str, draft: Path) -> None:
    moves = [
        (folder, draft / "old" / folder.name) for folder in repository.iterdir() if owner_of(folder) == name
    ]
    moves += [(folder, repository / folder.name) for folder in (draft / "new").iterdir()]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            shutil.move(source, target)
            undo.callback(shutil.move, target, source)
        undo.pop_all()
