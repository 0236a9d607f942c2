"""What one request asks for: its parameters, checked, as a row of the frame table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.fingerprint import FINGERPRINT, fingerprint
from boxcar.contract.parameters import read_parameters
from boxcar.contract.wire import ModelInfo
from boxcar_server.ops.table import Flag, rules_row
from boxcar_server.spec import Output


def rules_for(
    parameters: Mapping[str, Any], info: ModelInfo, *, drop_in: Output | None = None, normalized: bool = False
) -> NDArray[np.int32]:
    """Return a table row that lacks only the frame. A drop-in has the rules of the plugin it replaces."""
    if FINGERPRINT in parameters and parameters[FINGERPRINT] != fingerprint(info):
        raise InvalidInputError(f"{FINGERPRINT} is that of another model: read this one's config again")
    plugin = drop_in in ("batched-nms", "efficient-nms")
    values = read_parameters({"multi_label": True, **parameters} if plugin else parameters, info)
    flags = Flag(0)
    if drop_in:
        if "roi" in values:
            raise InvalidInputError("roi needs a frame to cut, and this model's input is pre-processed")
        flags |= Flag.PREPROCESSED | Flag.FIXED_SIZE
    if plugin:
        flags |= Flag.UNCLIPPED | Flag.NORMALIZED * normalized
    if drop_in == "batched-nms" and not normalized:
        flags |= Flag.PLUS_ONE
    if drop_in == "efficient-nms":
        flags |= Flag.ZERO_PADDED
        values |= {name: _inclusive(values[name]) for name in ("score_threshold", "iou_threshold")}
        values["class_thresholds"] = {i: _inclusive(score) for i, score in values["class_thresholds"].items()}
    ids = np.arange(len(info.labels))
    return rules_row(wanted=np.isin(ids, values.pop("classes", ids)), flags=flags, **values)


def _inclusive(threshold: float) -> float:
    """The kernels test with >. Against the next FP32 number down, that is >=."""
    return float(np.nextafter(np.float32(threshold), np.float32(-1))) if threshold else -1e-30
