"""A COCO annotation file, read as labelling tools write it."""

import json
import logging
import math
import os
from pathlib import Path
from typing import Any

from pycocotools import mask as coco_mask

from boxcar.contract.errors import InvalidInputError
from boxcar_cli.tools.evaluation.labelled import (
    Labelled,
    LabelledPicture,
    Record,
    box_around,
    places,
    size_of,
)

log = logging.getLogger("boxcar")


def read_coco(file: Path, folder: Path) -> Labelled:
    try:
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it must be an object with images, categories and annotations")
        if not all([content["images"], content["categories"], content["annotations"]]):
            raise InvalidInputError(f"{file} must list images, categories and annotations")
        categories = _by_id(content["categories"], "categories")
        numbers = _numbers(list(categories))
        pictures = _pictures(_by_id(content["images"], "images"), file, folder)
        _add_objects(content["annotations"], pictures, numbers, file)
        names = {numbers[key]: str(entry["name"]) for key, entry in categories.items()}
        return Labelled(names, list(pictures.values()), [file])
    except InvalidInputError:
        raise
    except KeyError as error:
        raise InvalidInputError(f"{file} is not a COCO instances file: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidInputError(f"{file} is not a COCO instances file: {error}") from error


def _key(id_: object) -> str:
    """Tools write one id as 1, 1.0 and "1", even in one file."""
    return str(id_).strip().removesuffix(".0")


def _by_id(entries: list[Record], what: str) -> dict[str, Record]:
    by_id: dict[str, Record] = {}
    for entry in entries:
        if by_id.setdefault(_key(entry["id"]), entry) != entry:
            raise ValueError(f"two {what} have the id {entry['id']!r}")
    return by_id


def _numbers(keys: list[str]) -> dict[str, int]:
    """Categories whose ids are no numbers count from 1."""
    numeric = all(key.removeprefix("-").isdecimal() for key in keys)
    return {key: int(key) if numeric else place for place, key in enumerate(keys, start=1)}


def _pictures(images: dict[str, Record], file: Path, folder: Path) -> dict[str, LabelledPicture]:
    candidates = {key: places(entry["file_name"], folder) for key, entry in images.items()}
    paths = {key: next(filter(os.path.isfile, each), None) for key, each in candidates.items()}
    if missing := [candidates[key][0] for key, path in paths.items() if path is None]:
        count = f"{len(missing)} of the images in {file}"
        raise InvalidInputError(f"{count} are missing: {missing[0]}. Is {folder} their folder?")
    pictures, named = {}, dict[Path, Path]()
    for key, path in paths.items():
        assert path is not None
        if named.setdefault(path, candidates[key][0]) != candidates[key][0]:
            raise InvalidInputError(
                f"{file} names {named[path]} and {candidates[key][0]}, but only {path} is there"
            )
        height, width = (round(float(images[key].get(side) or 0)) for side in ("height", "width"))
        pictures[key] = LabelledPicture(path, (height, width) if height and width else size_of(path))
    return pictures


def _add_objects(
    annotations: list[Record], pictures: dict[str, LabelledPicture], numbers: dict[str, int], file: Path
) -> None:
    all_crowds = all(map(_is_crowd, annotations))  # CVAT marks every mask as one
    strays = []
    for place, entry in enumerate(annotations, start=1):
        picture, category = pictures.get(_key(entry["image_id"])), numbers.get(_key(entry["category_id"]))
        name = f"annotation {place} (id {entry.get('id')!r:.40}, image {entry['image_id']!r:.40})"
        if picture is None or category is None:
            strays.append(name)
            continue
        try:
            outlines = _outlines(entry.get("segmentation"), picture.size_hw)
            box = _box(entry.get("bbox"), outlines)
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidInputError(f"{file}: {name}: {error}") from None
        crowd = int(_is_crowd(entry) and not all_crowds)
        picture.objects.append(
            {"category_id": category, "bbox": box, "iscrowd": crowd, "segmentation": outlines}
        )
    if strays:
        log.warning(
            "left out %d of the annotations, whose image or category is not listed, such as %s",
            len(strays),
            strays[0],
        )


def _is_crowd(entry: Record) -> bool:
    return _key(entry.get("iscrowd") or 0).lower() not in ("0", "false")


def _box(box: Any, outlines: Any) -> list[float]:
    """A box that was dragged from its far corner has negative sides."""
    if not box and isinstance(outlines, dict):
        return list(coco_mask.toBbox(outlines).tolist())
    if not box and outlines:
        return box_around([value for outline in outlines for value in outline])
    if len(sides := _finite(box)) != 4:
        raise ValueError(f"its bbox must be four numbers, got {box!r:.60}")
    left, top, width, height = sides
    return [min(left, left + width), min(top, top + height), abs(width), abs(height)]


def _outlines(segmentation: Any, size_hw: tuple[int, int]) -> Any:
    """Polygons or compressed RLE. An outline of fewer than three points encloses nothing, and is left out."""
    if isinstance(segmentation, dict) and segmentation:
        if tuple(segmentation["size"]) != size_hw:
            raise ValueError(
                f"its mask has the size {segmentation['size']!r:.40}, and its image {list(size_hw)}"
            )
        packed = isinstance(segmentation["counts"], str)
        return segmentation if packed else coco_mask.frPyObjects(segmentation, *size_hw)
    if not segmentation:
        return []
    outlines = [
        each for each in (segmentation if isinstance(segmentation[0], list) else [segmentation]) if each
    ]
    numbers = [_finite(outline) for outline in outlines]
    reach = 10 * max(size_hw)  # pycocotools takes memory in proportion to an outline's length
    if not all(each and len(each) % 2 == 0 and max(map(abs, each)) < reach for each in numbers):
        raise ValueError(f"its segmentation must be lists of x and y in pixels, got {segmentation!r:.60}")
    return [outline for outline in numbers if len(outline) >= 6] or [[0.0] * 6] * bool(numbers)


def _finite(values: Any) -> list[float]:
    """Empty unless all are finite numbers, which may be written as text."""
    try:
        numbers = list(map(float, values)) if isinstance(values, list) else []
    except (ValueError, TypeError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
