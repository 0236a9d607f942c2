"""A call's options as people type them, on a command line or in a query string."""

import math
from collections.abc import Collection, Iterable

from boxcar.contract.errors import InvalidInputError

OTHER_CLASSES = "*"


def parse_score(text: str) -> float | dict[str, float]:
    """Read "0.25", or "0.25,person=0.6" for a threshold of its own for a class."""
    thresholds: dict[str, float] = {}
    for part in text.split(","):
        label, _, number = part.rpartition("=")
        label = label.strip() or OTHER_CLASSES
        if label in thresholds or not 0 <= (threshold := _number(number)) <= 1:
            raise InvalidInputError(
                f"score takes a number from 0 to 1, or a list such as 0.25,person=0.6; got {text!r:.80}"
            )
        thresholds[label] = threshold
    return thresholds[OTHER_CLASSES] if thresholds.keys() == {OTHER_CLASSES} else thresholds


def parse_classes(texts: Iterable[str], labels: Collection[str] = ()) -> list[str]:
    """Read lists such as "person,car". A text that is one of the `labels` stays whole, commas and all."""
    lists = ([text] if text in labels else map(str.strip, text.split(",")) for text in texts)
    return [name for names in lists for name in names if name]


def parse_roi(text: str) -> tuple[float, float, float, float]:
    numbers = [_number(part) for part in text.split(",")]
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise InvalidInputError(f"roi takes four numbers of pixels, X1,Y1,X2,Y2; got {text!r:.80}")
    left, top, right, bottom = numbers
    return left, top, right, bottom


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
