"""The guard on every file that a command writes: only Boxcar's own unchanged files are replaced.

A command claims its paths before it starts work, and then writes them through `open` or `write`.
"""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, BinaryIO, cast

import typer

from boxcar.contract.errors import InvalidInputError
from boxcar.sources.finding import MEDIA_SUFFIXES, Source, find_sources
from boxcar_cli.tools.stamps import Checksum, is_ours, stamp

STDOUT = Path("-")
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that Boxcar did not write, or that changed.")
]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_NOT_TEXT_SUFFIXES = MEDIA_SUFFIXES | {".onnx", ".yaml", ".yml"}


def checked_plot(path: Path | None) -> Path | None:
    """The callback of every `--plot`, so that a wrong name is refused before any work."""
    if path and path.suffix.lower() not in _PLOT_SUFFIXES:
        raise InvalidInputError(f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, got {path}")
    return path


def checked_folder(path: Path | None) -> Path | None:
    """The callback of every flag that names a folder of outputs."""
    if path and path.suffix.lower() in MEDIA_SUFFIXES and not path.is_dir():
        raise InvalidInputError(
            f"{path} is the name of a file, but the flag takes a folder, such as {path.with_suffix('')}. "
            "Each source gets a file of its own there"
        )
    return path


def input_files(model: str | None, sources: Sequence[str] | None, found: Sequence[Source] = ()) -> list[Path]:
    """Those given by name, and those that folders, globs and lists hold, which may be `found` already."""
    found = found or find_sources(sources or (), quiet=True)
    named = [Path(os.path.expanduser(name)) for name in (model, *(sources or ())) if name]  # noqa: PTH111 - never raises
    if model and os.path.isdir(named[0]):  # noqa: PTH112 - never raises
        specs = [*named[0].glob("boxcar.yaml"), *named[0].glob("*/boxcar.yaml")]
        named += [file for spec in specs for file in spec.parent.rglob("*")] + [*named[0].glob("*/*.pbtxt")]
        named += [file for spec in specs for file in _named_in(spec)] + _read_with(model)
    elif model and named[0].suffix.lower() in (".yaml", ".yml"):
        named += _named_in(named[0])
    elif model:
        named += _read_with(model)
    return named + _files_of(found)


def _files_of(sources: Sequence[Source]) -> list[Path]:
    return [source.target for source in sources if isinstance(source.target, Path)]


def _read_with(source: str) -> list[Path]:
    """The weights and settings in a model's folder, or beside its file."""
    # A plain client has no importer, and the build will say what is wrong with a file.
    with contextlib.suppress(ImportError, InvalidInputError, OSError, RuntimeError):
        from boxcar_build.importers.cached import files_of_source

        return files_of_source(source)
    return []


def _named_in(spec_path: Path) -> list[Path]:
    from boxcar_server.spec.file import paths_in, read_spec_file  # A plain client has no server to read it.

    with contextlib.suppress(InvalidInputError):  # The build will say what is wrong with it.
        spec, _, labels_file = read_spec_file(spec_path)
        samples = find_sources([name for name in (spec.calibrate, *spec.sample) if name], quiet=True)
        named = [Path(name) for name in (labels_file, *paths_in(spec)) if name]
        return named + _read_with(spec.source) + _files_of(samples)
    return []


class Outputs:
    """Hands out each path once. Inputs are known by inode, so links and other spellings do not hide them."""

    def __init__(self, inputs: Iterable[Path] = (), *, overwrite: bool = False) -> None:
        self._inputs = {_identity(path) for path in inputs} - {None}
        self._overwrite = overwrite
        self._taken: set[str] = set()

    def claim(self, *texts: Path | None, plot: Path | None = None) -> None:
        """Stop the command unless it may write these paths, which the user chose. None is passed over."""
        for path in filter(None, texts):
            if path.suffix.lower() in _NOT_TEXT_SUFFIXES:  # a flag taken for a switch swallows a source
                raise InvalidInputError(
                    f"{path} would be overwritten with results; give the flag a file of its own"
                )
        paths = list(filter(None, (*texts, plot)))
        for path in paths:
            if not self.take(path):
                raise InvalidInputError(f"{path} is also an input or another output; choose another name")
        self.check(path for path in paths if path != STDOUT)

    def take(self, path: Path) -> bool:
        """Reserve a path. False if it is an input or is reserved already."""
        if path != STDOUT and _is_special(path):
            return True
        key = os.path.realpath(path).casefold()  # macOS and Windows ignore case
        free = key not in self._taken and _identity(path) not in self._inputs
        self._taken.add(key)
        return free

    def check(self, paths: Iterable[Path]) -> None:
        """Stop the command if anything is in the way of these paths."""
        in_the_way = [path for path in paths if not self._may_write(path)]
        if in_the_way:
            others = f" (and {len(in_the_way) - 1} more)" * (len(in_the_way) > 1)
            raise InvalidInputError(
                f"{in_the_way[0]}{others} is in the way: Boxcar did not write it, or it has changed since. "
                "Choose another name, or pass --overwrite to replace it"
            )

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """An unbuffered file that can only be added to. It is checked again, since work takes time."""
        if path == STDOUT:
            sys.stdout.flush()
            yield sys.stdout.buffer
            return
        self.check([path])
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.stat().st_nlink > 1:  # the other name may be someone's backup
            path.resolve().unlink()
        with path.open("wb", buffering=0) as file:
            yield cast(BinaryIO, _StampedFile(file, path))

    def write(self, path: Path, content: str | bytes) -> None:
        with self.open(path) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()

    @contextlib.contextmanager
    def rewriting(self, path: Path) -> Iterator[Path]:
        """A draft that takes the place of our file, in one step, if the block succeeds."""
        path = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".boxcar-", dir=path.parent) as folder:
            yield (draft := Path(folder, "draft"))
            self.check([path])
            draft.chmod(path.stat().st_mode)
            stamp(path, Checksum.of(draft), draft=draft)
            draft.replace(path)

    def _may_write(self, path: Path) -> bool:
        """Raises for the obstacles that --overwrite would not remove."""
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if nearest.is_dir() == (nearest == path):
            raise InvalidInputError(f"{path} cannot be written: {nearest} is {_kind(nearest)}")
        if _identity(path) in self._inputs:
            raise InvalidInputError(f"{path} is also an input; choose another name")
        if not os.access(nearest, os.W_OK):
            raise InvalidInputError(f"{path} cannot be written: {nearest} is read-only")
        return self._overwrite or not path.is_file() or not path.stat().st_size or is_ours(path)


class _StampedFile(io.RawIOBase):
    """Each piece is stamped before it is written, so what a killed run leaves is still known as ours.

    A piece that does not fit on the disk is taken back, so the file ends with a whole one.
    """

    def __init__(self, file: io.FileIO, path: Path) -> None:
        self._file, self._path = file, path
        self._written = Checksum() if path.is_file() else None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        rest, before = memoryview(data), self._written
        if before:
            self._written = before.plus(rest)
            stamp(self._path, before, self._written)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            if before:
                self._written = before
                self._file.seek(self._file.truncate(before.size))
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        return len(data)


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if os.path.isfile(path) else None  # noqa: PTH113 - never raises


def _is_special(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _kind(path: Path) -> str:
    return "a folder" if path.is_dir() else "not a folder"
