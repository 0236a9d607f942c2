"""What one request asks for: its parameters, checked, as a row of the frame table."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar import InvalidInputError
from boxcar.contract.fingerprint import FINGERPRINT, fingerprint
from boxcar.contract.wire import ModelInfo
from boxcar_server.ops.table import Flag, rules_row
from boxcar_server.spec import Output

_CLASSES = "classes"
_MOST_SPELLINGS = 32
_OTHER_NAMES = {
    **dict.fromkeys(("score", "conf", "confidence", "conf_threshold", "threshold"), "score_threshold"),
    **dict.fromkeys(("iou", "nms", "nms_threshold"), "iou_threshold"),
    "max_det": "max_detections",
}
"""What our own client and other detectors call them."""
_DROP_IN_FLAGS = Flag.PREPROCESSED | Flag.FIXED_SIZE


def rules_for(
    parameters: Mapping[str, Any], info: ModelInfo, *, drop_in: Output | None = None, normalized: bool = False
) -> NDArray[np.int32]:
    """A table row that lacks only the frame. A drop-in brings the rules of the plugin that it replaces."""
    _refuse_misspellings(parameters, [*info.defaults, _CLASSES])
    if FINGERPRINT in parameters and parameters[FINGERPRINT] != fingerprint(info):
        raise InvalidInputError(f"{FINGERPRINT} is that of another model: read this one's config again")
    plugin = drop_in in ("batched-nms", "efficient-nms")
    asked = {**info.defaults, **({"multi_label": True} if plugin else {}), **parameters}
    score, iou = (_fraction(asked, name) for name in ("score_threshold", "iou_threshold"))
    flags = Flag.CLASS_AGNOSTIC * _switch(asked, "class_agnostic")
    flags |= Flag.MULTI_LABEL * _switch(asked, "multi_label")
    if drop_in:
        flags |= _DROP_IN_FLAGS
    if plugin:
        flags |= Flag.UNCLIPPED | Flag.NORMALIZED * normalized
    if drop_in == "batched-nms" and not normalized:
        flags |= Flag.PLUS_ONE
    if drop_in == "efficient-nms":
        flags |= Flag.ZERO_PADDED
        score, iou = _inclusive(score), _inclusive(iou)
    return rules_row(
        score_threshold=score,
        iou_threshold=iou,
        max_detections=_most_detections(asked["max_detections"], int(info.defaults["max_detections"])),
        flags=flags,
        wanted=_wanted(asked.get(_CLASSES), len(info.labels)),
    )


def _refuse_misspellings(parameters: Mapping[str, Any], known: list[str]) -> None:
    """Other unknown parameters pass, since Triton can forward headers as parameters."""
    for name in sorted(parameters.keys() - {*known, FINGERPRINT})[:_MOST_SPELLINGS]:
        typed = _OTHER_NAMES.get(name[:64].lower(), name[:64].lower())
        for meant in difflib.get_close_matches(typed, known, n=1, cutoff=0.8):
            raise InvalidInputError(f"there is no request parameter {name!r:.80}; did you mean {meant!r}?")


def _fraction(asked: Mapping[str, Any], name: str) -> float:
    """Text is taken too, because some clients cannot send a parameter with a fraction in it."""
    value = asked[name]
    try:
        if not isinstance(value, bool) and 0 <= float(value) <= 1:
            return float(value)
    except ValueError:
        pass
    raise InvalidInputError(f"{name} must be a number from 0 to 1, got {value!r:.80}")


def _switch(asked: Mapping[str, Any], name: str) -> bool:
    value = asked[name]
    if not isinstance(value, bool):
        raise InvalidInputError(f"{name} must be true or false, got {value!r:.80}")
    return value


def _most_detections(value: Any, cap: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value not in range(1, cap + 1):
        raise InvalidInputError(
            f"max_detections must be a whole number from 1 to {cap}, the cap this model was built with, "
            f"got {value!r:.80}"
        )
    return int(value)


def _wanted(value: Any, class_count: int) -> NDArray[np.bool_]:
    if value is None:
        return np.ones(class_count, bool)
    ids = {part.strip() for part in str(value).split(",")}
    if not all(re.fullmatch("[0-9]{1,9}", part) and int(part) < class_count for part in ids):
        raise InvalidInputError(
            f'{_CLASSES} must list ids from 0 to {class_count - 1}, such as "0,2", got {value!r:.80}'
        )
    return np.isin(np.arange(class_count), [int(part) for part in ids])


def _inclusive(threshold: float) -> float:
    """The kernels test with >. Against the next FP32 number down, that is >=."""
    return float(np.nextafter(np.float32(threshold), np.float32(-1))) if threshold else -1e-30
