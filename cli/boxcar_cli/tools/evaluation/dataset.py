"""A COCO annotation file, read as labelling tools write it."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO

from boxcar.contract.errors import InvalidInputError

Record = dict[str, Any]


class Dataset:
    """An annotation file, and the folder that holds its images."""

    def __init__(self, annotations: Path, folder: Path) -> None:
        try:
            self.truth = _index(json.loads(annotations.read_bytes()))
            self.names = {category: str(entry["name"]) for category, entry in self.truth.cats.items()}
            self.paths: dict[Any, Path] = {
                image: folder / entry["file_name"].replace("\\", "/")
                for image, entry in self.truth.imgs.items()
            }
        except KeyError as error:
            raise InvalidInputError(f"{annotations} is not a COCO instances file: it lacks {error}") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InvalidInputError(f"{annotations} is not a COCO instances file: {error}") from error
        if not (self.paths and self.names and self.truth.anns):
            raise InvalidInputError(f"{annotations} must list images, categories and annotations")
        if missing := [path for path in self.paths.values() if not path.is_file()]:
            count = f"{len(missing)} of the images in {annotations}"
            raise InvalidInputError(f"{count} are missing: {missing[0]}. Is {folder} their folder?")
        self.has_masks = all(entry.get("segmentation") for entry in self.truth.anns.values())

    def check_size(self, image: Any, size_hw: tuple[int, int]) -> None:
        """Where the file gives an image no size, it gets this one."""
        entry, (height, width) = self.truth.imgs[image], size_hw
        stated = entry.get("height") or height, entry.get("width") or width
        if stated != size_hw:
            raise InvalidInputError(
                f"{self.paths[image]} is {width}x{height} when upright, but was annotated as "
                f"{stated[1]!r}x{stated[0]!r}; annotate the upright photo, or remove its EXIF orientation"
            )
        entry.update(height=height, width=width)


def _index(content: Any) -> COCO:
    if not isinstance(content, dict):
        raise ValueError("it must be an object with images, categories and annotations")
    content.setdefault("info", {})
    for entry in content["categories"]:
        entry["id"] = int(entry["id"])
    # pycocotools takes an annotation with the id 0 for a miss, and loses those that share an id.
    for number, entry in enumerate(content["annotations"], start=1):
        _tidy(entry, number)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = content
        truth.createIndex()
    return truth


def _tidy(entry: Record, number: int) -> None:
    box = entry["bbox"]
    if not (isinstance(box, list) and len(box) == 4 and all(isinstance(side, int | float) for side in box)):
        raise ValueError(f"the bbox of annotation {number} must be four numbers, got {box!r:.60}")
    entry.update(id=number, category_id=int(entry["category_id"]), iscrowd=int(entry.get("iscrowd") or 0))
    entry["area"] = float(entry.get("area") or box[2] * box[3])
    if isinstance(outlines := entry.get("segmentation"), list):
        # pycocotools crashes on an outline of fewer than three points, which encloses nothing.
        entry["segmentation"] = [outline if len(outline) >= 6 else [0] * 6 for outline in outlines]
