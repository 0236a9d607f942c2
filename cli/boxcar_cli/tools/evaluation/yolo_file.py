"""A YOLO data set's `data.yaml`, as Ultralytics, Roboflow and CVAT write it."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.yaml_file import YamlFile
from boxcar.sources.finding import PICTURE_SUFFIXES, UNREADABLE_SUFFIXES
from boxcar_cli.tools.evaluation.labelled import Labelled, LabelledPicture, is_absolute, places, size_of
from boxcar_cli.tools.evaluation.yolo_rows import lines_of, read_objects

DEFAULT_SPLIT = "val"
SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
MOST_CLASSES = 100_000

log = logging.getLogger("boxcar")

_SUFFIXES = PICTURE_SUFFIXES | UNREADABLE_SUFFIXES | {".dng", ".jp2", ".mpo", ".pfm", ".pgm", ".ppm"}
"""All that a trainer takes for pictures. One that cannot be read stops the command, and is not left out."""


def read_yolo(path: Path, split: str) -> Labelled:
    file = YamlFile(path / "data.yaml" if path.is_dir() else path)
    if file.path.suffix.lower() == ".json":
        raise InvalidInputError(f"--data takes a YOLO data.yaml. Give a COCO file such as {path} to --coco")
    if not isinstance(content := file.read(), dict) or not content:
        raise InvalidInputError(f"{file.path} is no YOLO data set: it should hold `names` and `{split}`")
    keys = {key.strip(): value for key, value in content.items()}
    names, point_values = _names(keys, file), _point_values(keys, file)
    entries = [_located(entry, keys, file) for entry in _entries(keys, split, file)]
    found = dict.fromkeys(picture for entry in entries for picture in _pictures_in(entry, file.path.parent))
    if not found:
        raise InvalidInputError(f"{entries[0]}, which {file.path} names as `{split}`, holds no pictures")
    labels = {picture: _label_file(picture) for picture in found}
    if len(bare := [picture for picture, label in labels.items() if label is None]) == len(found):
        raise InvalidInputError(f"no picture of `{split}` has labels; {_label_places(bare[0])[0]} is missing")
    if bare:
        log.warning("%d pictures have no label file and count as background, such as %s", len(bare), bare[0])
    pictures = [LabelledPicture(picture, size_of(picture)) for picture in found]
    for picture in pictures:
        if label := labels[picture.path]:
            picture.objects = read_objects(label, picture.size_hw, len(names), point_values)
    return Labelled(dict(enumerate(names)), pictures, [file.path, *entries, *filter(None, labels.values())])


def _names(keys: dict[str, Any], file: YamlFile) -> list[str]:
    names, count = keys.get("names"), str(keys.get("nc", "")).strip()
    if names is None and count.isdecimal() and len(count) < 7 and 0 < int(count) <= MOST_CLASSES:
        return [f"class {class_id}" for class_id in range(int(count))]
    where = file.place(("names",))
    if isinstance(names, dict):
        by_id = {key.strip(): name for key, name in names.items()}
        names = [by_id.get(str(class_id), "") for class_id in range(len(by_id))]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InvalidInputError(f"{where}: `names` must be a list of the classes, or `id: name` for each")
    if "" in (names := [name.strip() for name in names]):
        raise InvalidInputError(f"{where}: class {names.index('')} has no name. Ids count up from 0")
    if count and count != str(len(names)):
        raise InvalidInputError(
            f"{file.place(('nc',))}: `nc` is {count:.20}, but there are {len(names)} names"
        )
    return names


def _point_values(keys: dict[str, Any], file: YamlFile) -> int:
    """How many numbers follow each box in a data set with keypoints."""
    shape = keys.get("kpt_shape", ["0", "0"])
    if not (
        isinstance(shape, list) and len(shape) == 2 and all(str(n).isdecimal() and len(n) < 6 for n in shape)
    ):
        raise InvalidInputError(
            f"{file.place(('kpt_shape',))}: `kpt_shape` must be two numbers, such as [17, 3]"
        )
    return int(shape[0]) * int(shape[1])


def _entries(keys: dict[str, Any], split: str, file: YamlFile) -> list[str]:
    spellings = next((each for each in SPLITS.values() if split in each), ())
    value = next((keys[key] for key in (split, *spellings) if keys.get(key)), None)
    entries = [value] if isinstance(value, str) else value
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        others = [key for each in SPLITS.values() for key in each if key != split and keys.get(key)]
        hint = f"; choose --split {' or '.join(others)}" * bool(others)
        raise InvalidInputError(f"{file.path} names no folder or list of pictures as `{split}`{hint}")
    return [entry.strip() for entry in entries]


def _located(entry: str, keys: dict[str, Any], file: YamlFile) -> Path:
    """`path` often names the author's machine, and Roboflow writes `../` before folders beside the file."""
    folder, entry = file.path.parent, entry.replace("\\", "/")
    root = Path(os.path.expanduser(str(keys.get("path", "")).strip().replace("\\", "/")))  # noqa: PTH111 - never raises
    roots = [folder / root, *[root, folder / "datasets" / root] * bool(root.parts), folder]
    if is_absolute(entry):
        candidates = places(entry, folder, fewest_parts=2)
    else:
        candidates = [each / name for each in roots for name in (entry, entry.removeprefix("../"))]
    if (found := next(filter(os.path.exists, candidates), None)) is None:
        raise InvalidInputError(f"{file.path} names {entry}, but there is no {candidates[0]}")
    return found


def _pictures_in(entry: Path, home: Path) -> Iterator[Path]:
    if entry.is_dir():
        for folder, subfolders, names in os.walk(entry, followlinks=True):
            subfolders[:] = [name for name in subfolders if _is_below(Path(folder, name))]
            files = (Path(folder, name) for name in names if not name.startswith("."))
            yield from (file for file in files if file.suffix.lower() in _SUFFIXES)
        return
    for number, line in lines_of(entry):
        name = line.strip("\"'")
        candidates = [*places(name, entry.parent, fewest_parts=2), home / name, Path(name)]
        if (picture := next(filter(os.path.isfile, candidates), None)) is None:
            raise InvalidInputError(f"{entry}, line {number}: there is no picture {name!r:.200}")
        yield picture


def _is_below(folder: Path) -> bool:
    """Not hidden, and no link back up the tree."""
    return not folder.name.startswith(".") and not folder.parent.resolve().is_relative_to(folder.resolve())


def _label_places(picture: Path) -> list[Path]:
    """The last folder named `images` becomes `labels`. Else the labels are beside the picture."""
    beside = Path(os.path.abspath(picture)).with_suffix(".txt")  # noqa: PTH100 - keeps links
    parts = beside.parts
    depths = [depth for depth, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")]
    return [*(Path(*parts[:depth], "labels", *parts[depth + 1 :]) for depth in depths[-1:]), beside]


def _label_file(picture: Path) -> Path | None:
    candidates = (
        place.with_suffix(suffix) for place in _label_places(picture) for suffix in (".txt", ".TXT")
    )
    return next(filter(os.path.isfile, candidates), None)
