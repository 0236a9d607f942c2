"""From what a user names to a flat list of sources."""

import glob
import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias

from PIL import Image

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import FORMATS
from boxcar.contract.pictures import Picture

One: TypeAlias = str | os.PathLike[str] | int | Iterable[Picture]
Sources: TypeAlias = One | Iterable["One | Source"] | Mapping[str, "One | list[Source]"]
Kind = Literal["picture", "video", "url", "webcam", "frames", "broken"]
MAY_BE_LIVE = ("url", "webcam", "frames")

PICTURE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
UNREADABLE_SUFFIXES = {".avif", ".heic", ".heif"}
"""Taken as pictures, and so refused: a video decoder would give one tile of them."""
RECORDING_SUFFIXES = {
    ".3gp",
    ".avi",
    ".dav",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mxf",
    ".vob",
    ".webm",
    ".wmv",
}
STREAMABLE_SUFFIXES = {".asf", ".flv", ".m2ts", ".mts", ".ogv", ".ts", ".y4m"}
STREAMABLE_SUFFIXES |= {".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg"}
MEDIA_SUFFIXES = PICTURE_SUFFIXES | UNREADABLE_SUFFIXES | RECORDING_SUFFIXES | STREAMABLE_SUFFIXES
LIST_SUFFIXES = {".txt", ".streams"}
MAX_LIST_BYTES = 64 << 20

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^:/]*:).*@")
_SECRET_FIELD = re.compile(r"((?:pass\w*|pwd|pw|token|key|secret|sig\w*|auth\w*)=)[^&]*", re.IGNORECASE)
_SUFFIXES_SHOWN = 6

log = logging.getLogger("boxcar")


@dataclass(frozen=True)
class Source:
    name: str
    """Safe to print, and unique within a stream."""
    kind: Kind
    target: Any
    """A `Path`, a URL, a webcam's number, an iterable of frames, or why there is nothing to read."""

    def __repr__(self) -> str:
        return f"<Source {self.name}>"  # the target may hold a password


def find_sources(sources: Sources, *, quiet: bool = False) -> list[Source]:
    """Expand folders, globs and lists, in order. A name that comes again gets `#2`, `#3` and so on.

    Unless `quiet`, one warning counts the files that folders and globs hold and that are not read.
    """
    skipped: set[Path] = set()
    if isinstance(sources, Mapping):
        found = [source for name, one in sources.items() for source in _named(str(name), one, skipped)]
    else:
        found = list(_expand(sources, skipped))
    if skipped and not quiet:
        _warn_of(skipped)
    unique: dict[str, Source] = {}
    repeats: dict[str, int] = {}
    for source in found:
        name = source.name
        while name in unique:
            repeats[source.name] = repeats.get(source.name, 1) + 1
            name = f"{source.name}#{repeats[source.name]}"
        unique[name] = replace(source, name=name)
    return list(unique.values())


def find_listed(text: str, listed_in: Path) -> list[Source]:
    """One entry of a list of sources. A path counts from the list's folder, else from the working folder."""
    found = _from_text(text, skipped := set[Path](), listed_in)
    if skipped:
        _warn_of(skipped)
    return found


def without_secrets(url: str) -> str:
    return _SECRET_FIELD.sub(r"\1***", _PASSWORD.sub(r"\1***@", url))


def is_http(target: object) -> bool:
    return isinstance(target, str) and target.lower().startswith(("http://", "https://"))


def url_suffix(url: str) -> str:
    return PurePosixPath(url.partition("?")[0]).suffix.lower()


def _warn_of(skipped: set[Path]) -> None:
    suffixes = Counter(path.suffix.lower() or "without a suffix" for path in sorted(skipped))
    counts = [f"{count} {suffix}" for suffix, count in suffixes.most_common(_SUFFIXES_SHOWN)]
    log.warning(
        "skipped %d file%s not named as a picture or video that Boxcar reads (%s); name one to try it",
        len(skipped),
        "s" * (len(skipped) > 1),
        ", ".join(counts + ["others"] * (len(suffixes) > _SUFFIXES_SHOWN)),
    )


def _named(name: str, one: One | list[Source], skipped: set[Path]) -> list[Source]:
    found = list(_expand(one, skipped))
    return [replace(each, name=name if len(found) == 1 else f"{name}/{each.name}") for each in found]


def _expand(given: Any, skipped: set[Path]) -> Iterator[Source]:
    if isinstance(given, Source):
        yield given
    elif isinstance(given, int):
        yield Source(f"webcam{given}", "webcam", given)
    elif isinstance(given, str | os.PathLike):
        yield from _from_text(os.fspath(given), skipped)
    elif _is_frame(given):
        yield Source("frames", "frames", [given])
    elif isinstance(given, Iterable):
        rest = iter(given)
        first = list(itertools.islice(rest, 1))
        items = itertools.chain(first, rest)
        if first and _is_frame(first[0]):
            yield Source("frames", "frames", items)
        else:
            yield from (source for item in items for source in _expand(item, skipped))
    else:
        expected = "a path, a URL, a webcam's number or an iterable of frames"
        raise InvalidInputError(f"a source must be {expected}, got {type(given).__name__}")


def _is_frame(item: object) -> bool:
    return isinstance(item, bytes | bytearray | Image.Image) or 0 < getattr(item, "ndim", 0) < 4


def _from_text(text: str, skipped: set[Path], listed_in: Path | None = None) -> list[Source]:
    if _URL.match(text):
        downloadable = is_http(text) and not _PASSWORD.search(text)
        is_picture = downloadable and url_suffix(text) in PICTURE_SUFFIXES
        return [Source(without_secrets(text), "picture" if is_picture else "url", text)]
    webcam = re.fullmatch(r"(?:/dev/video)?([0-9]{1,3})", text)
    if webcam and not Path(text).is_dir() and not Path(text).is_file():
        return list(_expand(int(webcam[1]), skipped))
    path = Path(text).expanduser() if text.startswith("~/") else Path(text)
    for folder in ([listed_in.parent, Path()] if listed_in else [Path()]) if text else []:
        if _matches(folder, glob.escape(str(path))):
            return _from_path(folder / path, skipped, listed_in)
        if found := _media_among(_matches(folder, str(path)), skipped):
            return found
    problem = "no picture or video matches it" if re.search(r"[*?[]", text) else "no such file or folder"
    return [Source(without_secrets(f"://{text}")[3:], "broken", problem)]  # it may be a mistyped URL


def _matches(folder: Path, pattern: str) -> list[Path]:
    names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - the pattern may be absolute
    return sorted((folder / name for name in names), key=_natural)


def _from_path(path: Path, skipped: set[Path], listed_in: Path | None) -> list[Source]:
    if path.is_dir():
        inside = _media_among(sorted(path.iterdir(), key=_natural), skipped)
        problem = f"the folder holds no pictures or videos. To search below it, give '{path}/**'"
        return inside or [Source(str(path), "broken", problem)]
    if path.suffix.lower() not in LIST_SUFFIXES:
        return _media_at(path) or [Source(str(path), _kind_by_content(path), path)]
    if listed_in:
        return [Source(str(path), "broken", f"a list of sources cannot name another, as {listed_in} does")]
    return _from_list(path, skipped)


def _media_among(paths: list[Path], skipped: set[Path]) -> list[Source]:
    media = {path: _media_at(path) for path in paths if not path.name.startswith(".") and not path.is_dir()}
    skipped.update(path for path, found in media.items() if not found)
    return [source for found in media.values() for source in found]


def _media_at(path: Path) -> list[Source]:
    """The file, if its name says picture or video. Hidden files, like macOS's `._` twins, are passed over."""
    suffix = path.suffix.lower()
    if path.name.startswith(".") or path.is_dir():
        return []
    if suffix in PICTURE_SUFFIXES | UNREADABLE_SUFFIXES:
        return [Source(str(path), "picture", path)]
    return [Source(str(path), "video", path)] if suffix in RECORDING_SUFFIXES | STREAMABLE_SUFFIXES else []


def _kind_by_content(path: Path) -> Kind:
    if not path.is_file():  # a pipe can be read only once
        return "video"
    try:
        with Image.open(path, formats=FORMATS):
            return "picture"
    except (OSError, Image.DecompressionBombError):
        return "video"


def _from_list(path: Path, skipped: set[Path]) -> list[Source]:
    """One source a line. Paths count from the list's folder, else from the working folder."""
    if path.stat().st_size > MAX_LIST_BYTES:
        return [Source(str(path), "broken", f"a list of sources may have {MAX_LIST_BYTES:,} bytes at most")]
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        return [Source(str(path), "broken", "a list of sources must be saved as UTF-8 text")]
    lines = [line.strip().strip("\"'") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    found = [each for line in lines for each in _from_text(line, skipped, path)]
    return found or [Source(str(path), "broken", "the list names no sources")]


def _natural(path: Path) -> list[str]:
    """Sorts frame2 before frame10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", str(path))]
