"""The table of request parameters.

The client's options, the server's checks, the keys under `defaults` in `boxcar.yaml` and the published
defaults all come from it. A new parameter is a row here, and a field or flag of that name in the
server's frame table, which a kernel and its twin then read.
"""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from boxcar.contract import parameter_kinds as kinds
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.wire import ModelInfo, Value

_MOST_SPELLINGS = 32


class Parameter(NamedTuple):
    name: str
    """Its name on the wire."""
    option: str
    """The client's keyword that sets it."""
    kind: kinds.Kind
    default: Value | None = None
    """What a model has unless its spec says otherwise."""
    other_names: tuple[str, ...] = ()
    """What our own client and other detectors call it. The server refuses these, and gives the right one."""


PARAMETERS = (
    Parameter(
        "score_threshold",
        "score",
        kinds.SCORE,
        0.25,
        ("score", "conf", "confidence", "conf_threshold", "threshold"),
    ),
    Parameter("iou_threshold", "iou", kinds.FRACTION, 0.45, ("iou", "nms", "nms_threshold")),
    Parameter("max_detections", "max_detections", kinds.DETECTION_COUNT, other_names=("max_det",)),
    Parameter("class_agnostic", "class_agnostic", kinds.SWITCH, False),
    Parameter("multi_label", "multi_label", kinds.SWITCH, False),
    Parameter("classes", "classes", kinds.CLASSES),
    Parameter("class_thresholds", "score", kinds.CLASS_THRESHOLDS),
    Parameter("roi", "roi", kinds.REGION),
)


class ParameterOptions(TypedDict, total=False):
    """The client's keywords for the parameters. One that is absent or None has the model's default."""

    score: float | Mapping[Any, float] | None
    """One threshold, or one for each label or id, with "*" for the other classes."""
    iou: float | None
    """A box is suppressed if it overlaps a better one by more than this."""
    max_detections: int | None
    """From 1 to the cap that the model was built with."""
    classes: Iterable[str | int] | str | int | None
    """The labels or ids to keep."""
    class_agnostic: bool | None
    """Whether a box suppresses boxes of other classes too."""
    multi_label: bool | None
    """Whether one box may have several classes."""
    roi: Sequence[float] | None
    """x1, y1, x2, y2 of the only part of the frame that the network sees."""


def write_parameters(options: Mapping[str, Any], info: ModelInfo) -> dict[str, Value]:
    """Check a client's options, and return the parameters that its request carries."""
    written = {}
    for parameter in PARAMETERS:
        given = options.get(parameter.option)
        if given is not None and (value := parameter.kind.write(parameter.option, given, info)) is not None:
            written[parameter.name] = value
    return written


def write_defaults(defaults: Mapping[str, Any], info: ModelInfo) -> dict[str, Value]:
    """Turn a spec's defaults, which may name classes by their labels, into those that a model publishes."""
    kind_of = {parameter.name: parameter.kind for parameter in PARAMETERS}
    written = {name: kind_of[name].write(f"defaults.{name}", value, info) for name, value in defaults.items()}
    return {name: value for name, value in written.items() if value is not None}


def read_parameters(sent: Mapping[str, Any], info: ModelInfo) -> dict[str, Any]:
    """Check a request's parameters, and fill in the model's defaults. One that has neither is left out.

    A request's `score_threshold` holds for every class that the request itself does not name. Without
    it, the request's `class_thresholds` go on top of the model's.
    """
    _refuse_misspellings(sent)
    values, asked = _read(info.defaults, info), _read(sent, info)
    inherited = {} if "score_threshold" in asked else values.get("class_thresholds", {})
    return {**values, **asked, "class_thresholds": inherited | asked.get("class_thresholds", {})}


def score_thresholds(options: Mapping[str, Any], info: ModelInfo) -> NDArray[np.float32]:
    """Return, by class id, the score that a detection must exceed under a client's options."""
    values = read_parameters(write_parameters({"score": options.get("score")}, info), info)
    thresholds = np.full(len(info.labels), values["score_threshold"], np.float32)
    thresholds[list(values["class_thresholds"])] = list(values["class_thresholds"].values())
    return thresholds


def _read(given: Mapping[str, Any], info: ModelInfo) -> dict[str, Any]:
    present = (parameter for parameter in PARAMETERS if parameter.name in given)
    return {each.name: each.kind.read(each.name, given[each.name], info) for each in present}


def _refuse_misspellings(sent: Mapping[str, Any]) -> None:
    """Other unknown parameters pass, since Triton can forward headers as parameters."""
    known = [parameter.name for parameter in PARAMETERS]
    meanings = {other: parameter.name for parameter in PARAMETERS for other in parameter.other_names}
    for name in sorted(sent.keys() - known)[:_MOST_SPELLINGS]:
        typed = name[:64].lower()
        for meant in difflib.get_close_matches(meanings.get(typed, typed), known, n=1, cutoff=0.8):
            raise InvalidInputError(f"there is no request parameter {name!r:.80}; did you mean {meant!r}?")
