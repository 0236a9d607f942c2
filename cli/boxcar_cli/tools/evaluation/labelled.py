"""What the readers of both formats give, and how they find pictures that have moved."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.images import PIXEL_CEILING, open_image, upright_size

Record = dict[str, Any]


@dataclass
class LabelledPicture:
    path: Path
    size_hw: tuple[int, int]
    objects: list[Record] = field(default_factory=list)
    """As COCO's annotations: `category_id`, `bbox`, `iscrowd` and `segmentation`."""


@dataclass
class Labelled:
    names: dict[int, str]
    """By category id."""
    pictures: list[LabelledPicture]
    files: list[Path]
    """Those that the labels were read from."""


def size_of(picture: Path) -> tuple[int, int]:
    """Upright, from the file's header."""
    try:
        return upright_size(open_image(picture.read_bytes(), max_pixels=PIXEL_CEILING))
    except InvalidInputError as error:
        raise InvalidInputError(f"{picture}: {error}") from None


def box_around(outline: list[float]) -> list[float]:
    """From x and y in turn, to COCO's left, top, width and height."""
    left, top = min(outline[::2]), min(outline[1::2])
    return [left, top, max(outline[::2]) - left, max(outline[1::2]) - top]


def is_absolute(name: str) -> bool:
    return bool(PureWindowsPath(name).anchor)


def places(name: str, folder: Path, *, fewest_parts: int = 1) -> list[Path]:
    """Where a path that was written on another machine may be: as it stands, then ever less of its end."""
    path = PurePosixPath(name.replace("\\", "/"))
    ends = (path.parts[start:] for start in range(1, len(path.parts) - fewest_parts + 1))
    return [folder / path, *(folder.joinpath(*end) for end in ends)]
