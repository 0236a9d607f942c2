"""One YOLO label file: a line for each object, in fractions of the picture's size."""

import math
from collections.abc import Iterator
from pathlib import Path

from boxcar.contract.errors import InvalidInputError
from boxcar_cli.tools.evaluation.labelled import Record, box_around

OVERHANG = 0.5
"""How far outside its picture a value may be, before it is taken for pixels or percent."""


def lines_of(file: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, but for blank ones and comments."""
    text = file.read_text("utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise InvalidInputError(f"{file} must be saved as UTF-8 text")
    lines = enumerate((line.strip() for line in text.splitlines()), start=1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def read_objects(file: Path, size_hw: tuple[int, int], classes: int, point_values: int) -> list[Record]:
    """`point_values` is how many numbers of keypoints follow a box."""
    objects = []
    for number, line in lines_of(file):
        try:
            objects.append(_object(_numbers(line), size_hw, classes, point_values))
        except ValueError as error:
            raise InvalidInputError(f"{file}, line {number}: {error}; got {line!r:.80}") from None
    return objects


def _numbers(line: str) -> list[float]:
    """Spaces part the numbers, so a comma within one is a decimal comma."""
    try:
        numbers = [float(word.strip('",').replace(",", ".")) for word in line.partition("#")[0].split()]
    except ValueError:
        numbers = []
    if len(numbers) < 5 or not all(map(math.isfinite, numbers)):
        raise ValueError("a line must be a class id and at least four numbers, with spaces between them")
    return numbers


def _object(numbers: list[float], size_hw: tuple[int, int], classes: int, point_values: int) -> Record:
    class_id, *values = numbers
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"the class id must be from 0 to {classes - 1}, as `names` has it")
    is_box = len(values) in (4, 5, 4 + point_values, 5 + point_values)  # a fifth value is a score
    if not is_box and len(values) % 2:
        raise ValueError(
            "a polygon must be pairs of x and y, and keypoints need `kpt_shape` in the YAML file"
        )
    values = values[:4] if is_box else values
    if not all(-OVERHANG <= value <= 1 + OVERHANG for value in values) or (is_box and min(values[2:]) < 0):
        raise ValueError("places and sizes must be fractions of the picture's, from 0 to 1")
    pixels = [value * size_hw[1 - index % 2] for index, value in enumerate(values)]
    x, y, width, height = pixels[:4]
    box = [x - width / 2, y - height / 2, width, height] if is_box else box_around(pixels)
    return {
        "category_id": int(class_id),
        "bbox": box,
        "iscrowd": 0,
        "segmentation": [] if is_box else [pixels],
    }
