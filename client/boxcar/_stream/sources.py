"""From what a user names to a flat list of sources."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from boxcar._errors import InvalidInputError
from boxcar._images import FORMATS
from boxcar._pictures import Picture

One: TypeAlias = str | os.PathLike[str] | int | Iterable[Picture]
Sources: TypeAlias = One | Iterable[One] | Mapping[str, One]
Kind = Literal["picture", "video", "url", "webcam", "frames", "broken"]

PICTURE_SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"]
)
UNREADABLE_SUFFIXES = frozenset([".avif", ".heic", ".heif"])
"""Pictures that are refused by name, where a video decoder would give one tile of them."""
VIDEO_SUFFIXES = frozenset(
    [
        ".3gp",
        ".asf",
        ".avi",
        ".flv",
        ".h264",
        ".h265",
        ".hevc",
        ".m2ts",
        ".m4v",
        ".mjpeg",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
    ]
)
LIST_SUFFIXES = frozenset({".txt", ".streams"})
MAX_LIST_BYTES = 64 << 20

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^:/]*:).*@")
_SECRET_FIELD = re.compile(r"((?:pass\w*|pwd|pw|token|key|secret|sig\w*|auth\w*)=)[^&]*", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    name: str
    """Safe to print, and unique within a stream."""
    kind: Kind
    target: Any
    """A `Path`, a URL, a webcam's number, an iterable of frames, or why there is nothing to read."""

    def __repr__(self) -> str:
        return f"<Source {self.name}>"  # the target may hold a password


def find_sources(sources: Sources) -> list[Source]:
    """Expand folders, globs and lists, in order. A name that comes again gets `#2`, `#3` and so on."""
    if isinstance(sources, Mapping):
        found = [source for name, one in sources.items() for source in _named(str(name), one)]
    else:
        found = list(_expand(sources))
    unique: dict[str, Source] = {}
    repeats: dict[str, int] = {}
    for source in found:
        name = source.name
        while name in unique:
            repeats[source.name] = repeats.get(source.name, 1) + 1
            name = f"{source.name}#{repeats[source.name]}"
        unique[name] = replace(source, name=name)
    return list(unique.values())


def without_secrets(url: str) -> str:
    return _SECRET_FIELD.sub(r"\1***", _PASSWORD.sub(r"\1***@", url))


def url_suffix(url: str) -> str:
    return PurePosixPath(url.partition("?")[0]).suffix.lower()


def _named(name: str, one: One) -> list[Source]:
    found = list(_expand(one))
    return [replace(each, name=name if len(found) == 1 else f"{name}/{each.name}") for each in found]


def _expand(given: Any) -> Iterator[Source]:
    if isinstance(given, str | os.PathLike | int):
        yield from _from_text(os.fspath(given) if isinstance(given, os.PathLike) else str(given))
    elif _is_frame(given):
        yield Source("frames", "frames", [given])
    elif isinstance(given, Iterable):
        rest = iter(given)
        first = list(itertools.islice(rest, 1))
        items = itertools.chain(first, rest)
        if first and _is_frame(first[0]):
            yield Source("frames", "frames", items)
        else:
            yield from itertools.chain.from_iterable(map(_expand, items))
    else:
        expected = "a path, a URL, a webcam's number or an iterable of frames"
        raise InvalidInputError(f"a source must be {expected}, got {type(given).__name__}")


def _is_frame(item: object) -> bool:
    return isinstance(item, bytes | Image.Image) or (isinstance(item, np.ndarray) and item.ndim < 4)


def _from_text(text: str, listed_in: Path | None = None) -> Iterable[Source]:
    if _URL.match(text):
        downloadable = text.lower().startswith("http") and not _PASSWORD.search(text)
        is_picture = downloadable and url_suffix(text) in PICTURE_SUFFIXES
        return [Source(without_secrets(text), "picture" if is_picture else "url", text)]
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on a file named ~x
    if listed_in and (os.path.exists(listed_in.parent / path) or not _matches(path)):  # noqa: PTH110
        path = listed_in.parent / path
    if webcam := re.fullmatch(r"(?:/dev/video)?([0-9]{1,3})", text):
        if not path.is_dir() and not path.is_file():
            return [Source(f"webcam{int(webcam[1])}", "webcam", int(webcam[1]))]
    if text and os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return _from_path(path, listed_in)
    found = [source for match in _matches(path) for source in _media_at(match)] if text else []
    problem = (
        "no picture or video matches this pattern" if re.search(r"[*?[]", text) else "no such file or folder"
    )
    return found or [Source(without_secrets(f"://{text}")[3:], "broken", problem)]


def _matches(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_natural)  # noqa: PTH207


def _from_path(path: Path, listed_in: Path | None) -> list[Source]:
    if path.is_dir():
        inside = (source for file in sorted(path.iterdir(), key=_natural) for source in _media_at(file))
        problem = f"the folder holds no pictures or videos. To search below it, give '{path}/**'"
        return list(inside) or [Source(str(path), "broken", problem)]
    if path.suffix.lower() not in LIST_SUFFIXES:
        return _media_at(path) or [Source(str(path), _kind_by_content(path), path)]
    if listed_in:
        return [Source(str(path), "broken", f"a list of sources cannot name another, as {listed_in} does")]
    return _from_list(path)


def _media_at(path: Path) -> list[Source]:
    """The file, if its name says picture or video. Hidden files, like macOS's `._` twins, are passed over."""
    suffix = path.suffix.lower()
    if path.name.startswith(".") or path.is_dir():
        return []
    if suffix in PICTURE_SUFFIXES | UNREADABLE_SUFFIXES:
        return [Source(str(path), "picture", path)]
    return [Source(str(path), "video", path)] if suffix in VIDEO_SUFFIXES else []


def _kind_by_content(path: Path) -> Kind:
    if not path.is_file():  # a pipe can be read only once
        return "video"
    try:
        with Image.open(path, formats=FORMATS):
            return "picture"
    except (OSError, Image.DecompressionBombError):
        return "video"


def _from_list(path: Path) -> list[Source]:
    """One source a line. Paths count from the list's folder, else from the working folder."""
    if path.stat().st_size > MAX_LIST_BYTES:
        return [Source(str(path), "broken", f"a list of sources may have {MAX_LIST_BYTES:,} bytes at most")]
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        return [Source(str(path), "broken", "a list of sources must be saved as UTF-8 text")]
    lines = [line.strip().strip("\"'") for line in text.splitlines()]
    found = [each for line in lines if line and not line.startswith("#") for each in _from_text(line, path)]
    return found or [Source(str(path), "broken", "the list names no sources")]


def _natural(path: Path) -> list[str]:
    """Sorts frame2 before frame10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", str(path))]
