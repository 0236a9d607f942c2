"""The kinds of value that a request parameter can have, and how each is checked at both ends."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.geometry import Region
from boxcar.contract.wire import ModelInfo, Value

OTHER_CLASSES = "*"
_FARTHEST_PIXEL = 1 << 30


class Kind(NamedTuple):
    """Each function takes the name to use in an error, a value, and the model that is asked."""

    write: Callable[[str, Any, ModelInfo], Value | None]
    """Turns a client's option into what travels, or into None if nothing has to."""
    read: Callable[[str, Any, ModelInfo], Any]
    """Turns what arrived, from any client, into what the server works with."""


def whole(name: str, value: object, lowest: int, highest: float) -> int:
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InvalidInputError(f"{name} must be a whole number from {lowest} to {highest}, got {value!r}")
    return int(value)


def region(name: str, value: object) -> Region:
    """Read four numbers, or text with commas between them, and round them outwards to whole pixels."""
    try:
        parts: Any = value.split(",") if isinstance(value, str) else value
        x1, y1, x2, y2 = map(float, parts)
    except (TypeError, ValueError, OverflowError):
        x1 = y1 = x2 = y2 = math.nan
    if not (-_FARTHEST_PIXEL < x1 < x2 < _FARTHEST_PIXEL and -_FARTHEST_PIXEL < y1 < y2 < _FARTHEST_PIXEL):
        raise InvalidInputError(
            f"{name} must be x1,y1,x2,y2 in pixels, with x1 < x2 and y1 < y2, got {value!r:.80}"
        )
    if min(x1, y1) >= 0 and max(x2, y2) <= 1:
        raise InvalidInputError(f"{name} is in pixels, not in fractions of the frame, got {value!r:.80}")
    return Region(math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2))


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidInputError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def _read_fraction(name: str, value: Any, _info: ModelInfo) -> float:
    """Text is taken too, because some clients cannot send a parameter with a fraction in it."""
    try:
        if not isinstance(value, bool) and 0 <= float(value) <= 1:
            return float(value)
    except ValueError:
        pass
    raise InvalidInputError(f"{name} must be a number from 0 to 1, got {value!r:.80}")


def _write_score(name: str, value: Any, _info: ModelInfo) -> float | None:
    if not isinstance(value, Mapping):
        return fraction(name, value)
    return fraction(f"{name}[{OTHER_CLASSES!r}]", value[OTHER_CLASSES]) if OTHER_CLASSES in value else None


def _read_switch(name: str, value: Any, _info: ModelInfo) -> bool:
    if not isinstance(value, bool):
        raise InvalidInputError(f"{name} must be true or false, got {value!r:.80}")
    return value


def _write_count(name: str, value: Any, info: ModelInfo) -> int:
    return whole(name, value, 1, int(info.defaults["max_detections"]))


def _read_count(name: str, value: Any, info: ModelInfo) -> int:
    cap = int(info.defaults["max_detections"])
    if isinstance(value, bool) or not isinstance(value, int | float) or value not in range(1, cap + 1):
        raise InvalidInputError(
            f"{name} must be a whole number from 1 to {cap}, the cap this model was built with, "
            f"got {value!r:.80}"
        )
    return int(value)


def _write_classes(name: str, value: Iterable[str | int], info: ModelInfo) -> str:
    ids = sorted({class_id for wanted in value for class_id in _ids_of(wanted, info.labels)})
    if not ids:
        raise InvalidInputError(f"{name} is empty; leave it out to keep every class")
    return ",".join(map(str, ids))


def _read_classes(name: str, value: Any, info: ModelInfo) -> list[int]:
    ids = {part.strip() for part in str(value).split(",")}
    if not all(_is_id(part, info) for part in ids):
        raise InvalidInputError(
            f'{name} must list ids from 0 to {len(info.labels) - 1}, such as "0,2", got {value!r:.80}'
        )
    return sorted(map(int, ids))


def _write_class_thresholds(name: str, value: Any, info: ModelInfo) -> str | None:
    if not isinstance(value, Mapping):
        return None
    thresholds: dict[int, float] = {}
    for wanted, given in value.items():
        for class_id in _ids_of(wanted, info.labels) if wanted != OTHER_CLASSES else ():
            threshold = fraction(f"{name}[{wanted!r}]", given)
            if thresholds.setdefault(class_id, threshold) != threshold:
                raise InvalidInputError(f"{name} gives class {wanted!r} two thresholds")
    return ",".join(f"{class_id}={thresholds[class_id]!r}" for class_id in sorted(thresholds)) or None


def _read_class_thresholds(name: str, value: Any, info: ModelInfo) -> dict[int, float]:
    thresholds: dict[int, float] = {}
    for pair in filter(str.strip, str(value).split(",")):
        class_id, equals, given = (part.strip() for part in pair.partition("="))
        if not equals or not _is_id(class_id, info):
            raise InvalidInputError(
                f"{name} must pair ids from 0 to {len(info.labels) - 1} with scores, "
                f'such as "0=0.6,2=0.1", got {pair!r:.80}'
            )
        threshold = _read_fraction(f"{name} for class {class_id}", given, info)
        if thresholds.setdefault(int(class_id), threshold) != threshold:
            raise InvalidInputError(f"{name} gives class {class_id} two thresholds")
    return thresholds


def _is_id(text: str, info: ModelInfo) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", text)) and int(text) < len(info.labels)


def _ids_of(wanted: str | int, labels: tuple[str, ...]) -> list[int]:
    """Several ids may share a label. Digits that are no label are an id, as a command line gives it."""
    if isinstance(wanted, str):
        if wanted in labels:
            return [class_id for class_id, label in enumerate(labels) if label == wanted]
        if not wanted.isdecimal():
            nearest = ", ".join(difflib.get_close_matches(wanted.lower(), labels, n=3, cutoff=0))
            raise InvalidInputError(f"the model has no class {wanted!r}; its nearest labels are {nearest}")
        wanted = int(wanted)
    return [whole("a class id", wanted, 0, len(labels) - 1 if labels else math.inf)]


FRACTION = Kind(lambda name, value, _: fraction(name, value), _read_fraction)
SCORE = Kind(_write_score, _read_fraction)
"""A fraction. In the client it may also be a mapping by class, which holds it under `OTHER_CLASSES`."""
SWITCH = Kind(lambda _name, value, _: bool(value), _read_switch)
DETECTION_COUNT = Kind(_write_count, _read_count)
CLASSES = Kind(_write_classes, _read_classes)
CLASS_THRESHOLDS = Kind(_write_class_thresholds, _read_class_thresholds)
REGION = Kind(
    lambda name, value, _: ",".join(map(str, region(name, value))), lambda name, value, _: region(name, value)
)
