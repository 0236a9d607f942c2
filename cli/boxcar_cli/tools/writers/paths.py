"""The names of the files that `--save` and `--yolo` make. Each is checked before the work starts."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from boxcar.contract.errors import InvalidInputError
from boxcar.sources.finding import Source
from boxcar.sources.pages import count_pages
from boxcar_cli.tools.outputs import Outputs

KEPT_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
LONGEST_STEM_BYTES = 200
NAMES_FILE = "names.yaml"

_FRAME_LABELS = re.compile(r"(.*)_\d{6,}\.txt")


class AnnotatedPaths:
    """Namesakes get their folder's name in front, and then a number behind."""

    def __init__(self, outputs: Outputs, sources: Sequence[Source], folder: Path) -> None:
        self._names = _FreeNames(outputs)
        sources = [source for source in sources if source.kind != "broken"]
        self._paths = {
            (source.name, 0): self._names.take(folder / name)
            for source, name in zip(sources, _distinct_names(sources), strict=True)
        }
        for source in filter(_is_picture_file, sources):
            for page in range(1, count_pages(source.target)):
                self.of(source.name, page)
        outputs.check(self._paths.values())

    def of(self, source: str, frame: int) -> Path:
        """All the frames of a video share a file. Each later page of a TIFF has its own."""
        first = self._paths[source, 0]
        if first.suffix == ".mp4":
            return first
        if (source, frame) not in self._paths:
            self._paths[source, frame] = self._names.take(first.with_stem(f"{first.stem}-page{frame + 1}"))
        return self._paths[source, frame]


class LabelPaths:
    """A picture's labels have its very stem, as trainers need. A video's have the frame's number too."""

    def __init__(self, outputs: Outputs, sources: Sequence[Source], folder: Path) -> None:
        self.names_file = folder / NAMES_FILE
        pictures = list(filter(_is_picture_file, sources))
        others = [source for source in sources if source.kind != "broken" and not _is_picture_file(source)]
        self._videos = {source.name for source in others if source.kind != "picture"}
        self._paths: dict[str, Path] = {}
        for source, name in zip(pictures, _label_names(pictures), strict=True):
            self._paths[source.name] = _taken(outputs, folder / name, f"the labels of {source.name}")
        names = _FreeNames(outputs)
        for source, name in zip(others, _distinct_names(others), strict=True):
            self._paths[source.name] = names.take(folder / name.with_suffix(".txt"))
        firsts = [path for name, path in self._paths.items() if name not in self._videos]
        stems = {self._paths[name].stem for name in self._videos}
        numbered = [path for path in folder.glob("*.txt") if _video_stem(path) in stems]
        numbered += [self.of(each.name, n) for each in pictures for n in range(1, count_pages(each.target))]
        if shared := [path for path in firsts if _video_stem(path) in stems]:
            raise InvalidInputError(f"{shared[0]} would hold the labels of a picture and of a video's frame")
        outputs.check([_taken(outputs, self.names_file, "the names of the classes"), *firsts, *numbered])

    def of(self, source: str, frame: int) -> Path:
        path = self._paths[source]
        return path.with_stem(f"{path.stem}_{frame:06}") if frame or source in self._videos else path


class _FreeNames:
    """Numbers a name until it is no input and no other output."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs, self._numbers = outputs, Counter[Path]()

    def take(self, wanted: Path) -> Path:
        path = wanted
        while not self._outputs.take(path):
            self._numbers[wanted] += 1
            path = wanted.with_stem(f"{wanted.stem}-{self._numbers[wanted] + 1}")
        return path


def _taken(outputs: Outputs, path: Path, content: str) -> Path:
    if not outputs.take(path):
        raise InvalidInputError(
            f"{path} should hold {content}, but is also an input or another output, "
            "as when two sources differ only in their suffix. Rename one of them"
        )
    return path


def _video_stem(path: Path) -> str | None:
    return match[1] if (match := _FRAME_LABELS.fullmatch(path.name)) else None


def _is_picture_file(source: Source) -> bool:
    return source.kind == "picture" and isinstance(source.target, Path)


def _label_names(pictures: Sequence[Source]) -> list[PurePath]:
    """Subfolders are kept below a folder named `images`, as trainers expect, and where stems repeat."""
    paths = [PurePath(os.path.abspath(source.target)).with_suffix(".txt") for source in pictures]  # noqa: PTH100 - keeps links
    if not paths:
        return []
    top = PurePath(os.path.commonpath([path.parent for path in paths]))
    nested = top.name == "images" or len({path.name.casefold() for path in paths}) < len(paths)
    return [path.relative_to(top if nested else path.parent) for path in paths]


def _distinct_names(sources: Sequence[Source]) -> list[PurePath]:
    names = [_file_name(source) for source in sources]
    uses = Counter(str(name).casefold() for name in names)
    return [
        PurePath(f"{source.target.absolute().parent.name[:40]}_{name}")
        if uses[str(name).casefold()] > 1 and isinstance(source.target, Path)
        else name
        for source, name in zip(sources, names, strict=True)
    ]


def _file_name(source: Source) -> PurePath:
    """After the source's file, unless it is a URL or a video that a list has named."""
    if isinstance(source.target, Path) and (source.kind == "picture" or str(source.target) in source.name):
        name = PurePath(source.target.name)
    else:
        address = source.name.rpartition("://")[2].rpartition("@")[2]
        name = PurePath((re.sub(r"[^\w-]+", "_", address).strip("_") or "source") + ".jpg")
    stem = name.stem.encode(errors="replace")[:LONGEST_STEM_BYTES].decode(errors="ignore")
    if source.kind != "picture":
        return PurePath(f"{stem}.mp4")
    return PurePath(
        stem + (name.suffix if name.suffix.lower() in KEPT_SUFFIXES else f"{name.suffix[:9]}.png")
    )
