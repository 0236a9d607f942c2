"""One frame's detections as plain values: the object of a `boxcar detect --json` line."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.contract.outputs import OUTPUTS
from boxcar.results.detections import Detections


def frame_record(
    detections: Detections, *, source: str, frame: int = 0, time_s: float = 0.0
) -> dict[str, Any]:
    """Ready for `json.dumps`."""
    height, width = detections.size_hw
    return {
        "source": source,
        "frame": frame,
        "time_s": round(time_s, 6),
        "width": width,
        "height": height,
        "detections": detection_records(detections),
    }


def detection_records(detections: Detections, *, masks: bool = True) -> list[dict[str, Any]]:
    """One object for each row. A key that the model has no value for is left out."""
    columns: dict[str, list[Any]] = {
        output.key: _plain(column, output.digits)
        for output in OUTPUTS
        if output.key and (column := getattr(detections, output.column)) is not None
    }
    columns["label"] = detections.labels.tolist()
    if masks and detections.box_masks is not None:
        columns["mask"] = detections.rles()
    if detections.track_ids is not None:
        columns["track_id"] = detections.track_ids.tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(values: NDArray[Any], digits: int) -> list[Any]:
    return list((values.astype(np.float64).round(digits) if values.dtype.kind == "f" else values).tolist())
