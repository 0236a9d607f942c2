"""[B, A, 5 + classes], undecoded: centre = (xy + cell) * stride, size = exp(wh) * stride."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_server.arrays import Array
from boxcar_server.families.evidence import grid_strides
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import find_rows_with_objectness
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input


def match(sample: Sample) -> Match | None:
    rows = find_rows_with_objectness(sample)
    if rows is None:
        return None
    strides = sample.head.strides or grid_strides(len(rows.values), sample)
    if strides is None or "prototypes" in rows.roles:
        return None
    centres = rows.values[:, :2]
    undecoded = bool(np.median(np.abs(centres)) < 4 and np.mean(centres < 0) > 0.01)
    return Match(
        rows.roles, rows.values.shape[1] - 5, undecoded, head={"strides": strides if undecoded else ()}
    )


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows, strides = outputs["rows"], spec.head.strides
    cells = _cells(spec.input.height, spec.input.width, strides) if strides else None
    if cells is not None and len(cells) != rows.shape[1]:
        raise InvalidInputError(
            f"`head.strides` gives {len(cells)} cells, and the model has {rows.shape[1]}."
        )
    return Head(boxes=rows[..., :4], objectness=rows[..., 4:5], scores=rows[..., 5:], anchors_cxcywh=cells)


@functools.cache
def _cells(height: int, width: int, strides: tuple[int, ...]) -> Array:
    """Each cell is an anchor one stride wide, centred on the cell's corner."""
    grids = []
    for stride in strides:
        y, x = np.indices((math.ceil(height / stride), math.ceil(width / stride))).reshape(2, -1)
        grids.append(np.stack([x, y, np.ones_like(x), np.ones_like(x)], axis=1) * stride)
    return np.concatenate(grids).astype(np.float32)


INPUT = Input(resize="corner", channels="bgr", std=(1, 1, 1))
FAMILY = Family("yolox", "YOLOX", match, read, INPUT, own_keys=("strides",))
