"""A call's options, checked and turned into the request parameters of one served model."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import NamedTuple, TypedDict

from boxcar.contract import wire
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.fingerprint import FINGERPRINT, fingerprint

MOST_IN_FLIGHT = 4096
"""Each takes a thread."""

Parameters = tuple[tuple[str, float | int | bool | str], ...]


class Options(TypedDict, total=False):
    """What every detecting call takes. An option that is absent or None has the model's default."""

    score: float | None
    iou: float | None
    max_detections: int | None
    classes: Iterable[str | int] | str | int | None
    """Labels or ids."""
    class_agnostic: bool | None
    multi_label: bool | None
    masks: bool | None
    """False leaves a segmentation model's masks on the server."""


def settled(options: Options) -> Options:
    """Refuse unknown names, and read `classes` once, since a retry needs them again."""
    if not Options.__optional_keys__.issuperset(options):
        unknown = options.keys() - Options.__optional_keys__
        raise TypeError(f"unknown option {min(unknown)!r}; choose from {', '.join(Options.__annotations__)}")
    if (classes := options.get("classes")) is None:
        return options
    several = isinstance(classes, Iterable) and not isinstance(classes, str)
    return {**options, "classes": tuple(classes) if several else (classes,)}  # type: ignore[arg-type, typeddict-item]


class Question(NamedTuple):
    """What a request asks about its frames."""

    parameters: Parameters
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, options: Options, info: wire.ModelInfo) -> "Question":
        """`options` must be `settled`."""
        return cls(_parameters(options, info), _outputs(options, info))


def _parameters(options: Options, info: wire.ModelInfo) -> Parameters:
    parameters: dict[str, float | int | bool | str] = {FINGERPRINT: fingerprint(info)}
    if (score := options.get("score")) is not None:
        parameters["score_threshold"] = _fraction("score", score)
    if (iou := options.get("iou")) is not None:
        parameters["iou_threshold"] = _fraction("iou", iou)
    if (count := options.get("max_detections")) is not None:
        parameters["max_detections"] = whole("max_detections", count, 1, info.defaults["max_detections"])
    if (agnostic := options.get("class_agnostic")) is not None:
        parameters["class_agnostic"] = bool(agnostic)
    if (multi_label := options.get("multi_label")) is not None:
        parameters["multi_label"] = bool(multi_label)
    if isinstance(classes := options.get("classes"), tuple):
        parameters["classes"] = ",".join(map(str, _class_ids(classes, info.labels)))
    return tuple(parameters.items())


def _outputs(options: Options, info: wire.ModelInfo) -> tuple[str, ...]:
    masks = (wire.MASKS,) if info.mask_size and options.get("masks") in (None, True) else ()
    keypoints = (wire.KEYPOINTS,) if info.keypoints else ()
    return (wire.COUNT, wire.BOXES, wire.SCORES, wire.CLASSES, *masks, *keypoints)


def _fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidInputError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def whole(name: str, value: object, lowest: int, highest: float) -> int:
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InvalidInputError(f"{name} must be a whole number from {lowest} to {highest}, got {value!r}")
    return int(value)


def _class_ids(classes: tuple[str | int, ...], labels: tuple[str, ...]) -> list[int]:
    if not classes:
        raise InvalidInputError("classes is empty; leave it out to keep every class")
    return sorted({class_id for wanted in classes for class_id in _ids_of(wanted, labels)})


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
