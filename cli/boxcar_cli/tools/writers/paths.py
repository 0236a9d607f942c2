"""Where outputs go, so that none lands on an input or on another output."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from boxcar.contract.errors import InvalidInputError
from boxcar.sources.finding import MEDIA_SUFFIXES, Source, find_sources

STDOUT = Path("-")
KEPT_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
LONGEST_STEM_BYTES = 200
_NOT_TEXT_SUFFIXES = MEDIA_SUFFIXES | {".onnx", ".yaml", ".yml"}


def input_files(model: str | None, sources: Sequence[str] | None, found: Sequence[Source] = ()) -> list[Path]:
    """Those given by name, and those that folders, globs and lists hold, which may be `found` already."""
    found = found or (find_sources(sources) if sources else ())
    named = [Path(name) for name in (model, *(sources or ())) if name]
    return named + [source.target for source in found if isinstance(source.target, Path)]


class Outputs:
    """Hands out each path once. Inputs are known by inode, so links and other spellings do not hide them."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = {_identity(path) for path in inputs} - {None}
        self._taken: set[str] = set()

    def claim(self, *texts: Path | None, picture: Path | None = None) -> None:
        """For the paths that the user chose. A flag that is taken for a switch swallows the first source."""
        for path in filter(None, texts):
            if path.suffix.lower() in _NOT_TEXT_SUFFIXES:
                raise InvalidInputError(
                    f"{path} would be overwritten with results; give the flag a file of its own"
                )
        for path in filter(None, (*texts, picture)):
            if not self._take(path):
                raise InvalidInputError(f"{path} is also an input or another output; choose another name")
            path.parent.mkdir(parents=True, exist_ok=True)

    def annotated(self, sources: Sequence[Source], folder: Path) -> dict[str, Path]:
        """By source name. Namesakes get their folder's name in front, and then a number behind."""
        names = {source.name: _file_name(source) for source in sources}
        uses = Counter(str(name).casefold() for name in names.values())
        paths, numbers = {}, Counter[str]()
        for source in sources:
            name = names[source.name]
            if uses[str(name).casefold()] > 1 and isinstance(source.target, Path):
                name = PurePath(f"{source.target.absolute().parent.name[:40]}_{name}")
            path = folder / name
            while not self._take(path):
                numbers[str(name)] += 1
                path = folder / f"{name.stem}-{numbers[str(name)] + 1}{name.suffix}"
            paths[source.name] = path
        return paths

    def _take(self, path: Path) -> bool:
        key = str(path.resolve()).casefold()  # macOS and Windows ignore case
        free = key not in self._taken and _identity(path) not in self._inputs
        self._taken.add(key)
        return free


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if os.path.isfile(path) else None  # noqa: PTH113 - never raises


def _file_name(source: Source) -> PurePath:
    if isinstance(source.target, Path):
        name = PurePath(source.target.name)
    else:
        address = source.name.rpartition("://")[2].rpartition("@")[2]
        name = PurePath(re.sub(r"[^\w-]+", "_", address).strip("_") + ".jpg")
    stem = name.stem.encode(errors="replace")[:LONGEST_STEM_BYTES].decode(errors="ignore")
    if source.kind != "picture":
        return PurePath(f"{stem}.mp4")
    return PurePath(
        stem + (name.suffix if name.suffix.lower() in KEPT_SUFFIXES else f"{name.suffix[:9]}.png")
    )
