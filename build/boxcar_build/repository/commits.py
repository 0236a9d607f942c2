"""Changing many files of a repository as one.

New files are first written as drafts at the top of the repository, where Triton ignores files. Renaming a
journal into place then commits them. What the journal lists is carried out at once or, after a kill, by the
next command that opens the repository. Only renames are used, so it is the same on every file system.
"""

import contextlib
import fcntl
import functools
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from pydantic import AfterValidator, BaseModel, TypeAdapter, ValidationError

from boxcar import BoxcarError
from boxcar_build import cache

LOCK_FILE = ".boxcar.lock"
JOURNAL = ".boxcar-commit.json"
CONFIG_FILE = "config.pbtxt"
_DRAFT = ".boxcar-draft-{}"


def in_a_model(path: str) -> str:
    """Paths that are read from a repository's own files must not lead out of it."""
    if len(Path(path).parts) < 2 or Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError(f"{path} is not in a model's folder")
    return path


class _Change(BaseModel):
    path: Annotated[str, AfterValidator(in_a_model)]
    before: str | None
    """The digest of the file that is there. One that someone changes after a kill is left alone."""
    deletes: bool


_CHANGES = TypeAdapter(list[_Change])


@contextlib.contextmanager
def settled(repository: Path) -> Iterator[None]:
    """Inside the block the repository holds whole builds only, and no build changes it."""
    while True:
        with _locked(repository, fcntl.LOCK_SH):
            if not (repository / JOURNAL).exists():
                yield
                return
        with writing(repository):
            pass


@contextlib.contextmanager
def writing(repository: Path) -> Iterator[None]:
    """Have the repository alone, with a killed build's commit completed and its drafts cleared."""
    try:
        repository.mkdir(parents=True, exist_ok=True)
        # Readers lock the folder, which needs no write access. The file also holds between machines.
        with FileLock(repository / LOCK_FILE), _locked(repository, fcntl.LOCK_EX):
            _finish(repository)
            try:
                yield
            finally:
                _finish(repository)
    except OSError as error:
        state = "What it held is unchanged."
        if os.path.lexists(repository / JOURNAL):
            state = "A build there stopped halfway. Any build or serve that can write to it will finish that."
        raise BoxcarError(f"cannot write to {repository}: {error.strerror or error}. {state}") from error


def commit(repository: Path, files: Mapping[str, bytes], deleted: Collection[str]) -> None:
    """Inside `writing`, put these files in place, in their order, and delete the others."""
    stale = [path for path in files if digest_of(repository / path) != cache.digest(files[path])]
    if not stale and not deleted:
        return
    paths = [*deleted, *(path for path in files if path in stale or Path(path).name == CONFIG_FILE)]
    changes = [
        _Change(path=path, before=digest_of(repository / path), deletes=path not in files) for path in paths
    ]
    for index, change in enumerate(changes):
        if not change.deletes:
            _write(repository / _DRAFT.format(index), files[change.path])
    _write(journal := repository / _DRAFT.format("journal"), _CHANGES.dump_json(changes))
    journal.replace(repository / JOURNAL)
    _finish(repository)


def digest_of(path: Path) -> str | None:
    """None where there is no file. A build asks several times, so a large file's is remembered."""
    if not path.is_file():
        return None
    status = path.stat()
    if status.st_size < 1 << 20:
        return cache.file_digest(path)
    return _remembered_digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(64)
def _remembered_digest(path: Path, *_version: int) -> str:
    return cache.file_digest(path)


def _finish(repository: Path) -> None:
    """It can be stopped anywhere, and run again."""
    if (journal := repository / JOURNAL).exists():
        try:
            _apply(repository, _CHANGES.validate_json(journal.read_bytes()))
        except ValidationError as error:
            raise BoxcarError(f"{journal} is damaged: delete it, and build again with --overwrite") from error
        journal.unlink()
    for draft in repository.glob(_DRAFT.format("*")):
        draft.unlink()


def _apply(repository: Path, changes: list[_Change]) -> None:
    due: list[tuple[Path, Path | None]] = []
    for index, change in enumerate(changes):
        path, draft = repository / change.path, repository / _DRAFT.format(index)
        if (change.deletes or draft.exists()) and digest_of(path) in (change.before, None):
            due.append((path, None if change.deletes else draft))
    # Configs go first and come back late, so that Triton alone cannot load parts of two builds.
    for path, new in sorted(due, key=lambda pair: pair[0].name != CONFIG_FILE):
        if new is None or path.name == CONFIG_FILE:
            path.unlink(missing_ok=True)
    for path, new in due:
        if new:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(new, path)  # A model's folder may be a link to another file system.
    for name in {Path(change.path).parts[0] for change in changes if change.deletes}:
        _remove_empty_folders(repository / name)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    if top.is_symlink() and not any(top.glob("*")):
        top.unlink()


def _write(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _locked(folder: Path, kind: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if folder.is_dir():
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, kind)
            stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # A forked child may share the handle.
        yield
