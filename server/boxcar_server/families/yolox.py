"""[B, A, 5 + classes], undecoded: centre = (xy + cell) * stride, size = exp(wh) * stride."""

from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.families.evidence import activation_for, are_decoded, box_layout
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import anchors_for, grid_strides
from boxcar_server.families.rows import find_rows_with_objectness, lack_objectness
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
    undecoded = are_undecoded(rows.values)
    head = activation_for(rows.values[:, 5:])
    if undecoded:
        head["strides"] = strides
    elif are_decoded(rows.values[:, :4], sample) and not lack_objectness(rows):
        head |= {"strides": (), **box_layout(rows.values[:, :4], sample)}
    else:
        return None
    return Match(rows.roles, rows.values.shape[1] - 5, undecoded, head, conventional=undecoded)


def are_undecoded(rows: Array) -> bool:
    centres = rows[:, :2]
    return bool(np.median(np.abs(centres)) < 4 and np.mean(centres < 0) > 0.01)


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    rows = outputs["rows"]
    cells = anchors_for(rows.shape[1], spec) if spec.head.strides else None
    return Head(boxes=rows[..., :4], objectness=rows[..., 4:5], scores=rows[..., 5:], anchors_cxcywh=cells)


INPUT = Input(resize="corner", channels="bgr", std=(1, 1, 1))
FAMILY = Family("yolox", "YOLOX", match, read, INPUT, own_keys=("strides",))
