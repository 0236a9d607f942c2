"""Outputs of any shapes and values are recognised or refused, and never end in a traceback."""

import re

import numpy as np

from boxcar import InvalidInputError
from support.graphs import imported, write_fixed_head

WIDTHS = (1, 1, 2, 4, 4, 5, 6, 7, 8, 10, 16, 20, 32, 33, 48, 64, 65, 68)
PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (8,))
KINDS = ((-6, 1), (0, 1), (2, 0.5), (40, 10), (0.002, 0.0005), (0.5, 0.1), (0, 0))
"""The mean and deviation of logits, offsets, sides, pixels, scores, fractions and nothing."""


def random_outputs(rng):
    def one_of(options):
        return options[rng.integers(len(options))]

    strides, per_cell, outputs = one_of(PYRAMIDS), one_of((1, 1, 1, 2, 3)), []
    layout = one_of(("maps", "channels last", "rows", "columns", "joined"))
    for _ in range(rng.integers(1, 5)):
        blocks = [(one_of(WIDTHS), one_of(KINDS)) for _ in range(one_of((1, 1, 2)))]
        levels = []
        for side in (64 // stride for stride in strides):
            rows = np.hstack([rng.normal(*kind, (side * side * per_cell, width)) for width, kind in blocks])
            maps = rows.reshape(side, side, -1)
            forms = {"maps": maps.transpose(2, 0, 1), "channels last": maps, "columns": rows.T}
            levels.append(forms.get(layout, rows))
        outputs += [np.vstack(levels)] if layout == "joined" else levels
    return {f"out{index}": array for index, array in enumerate(outputs)}


def test_every_refusal_gives_a_next_step(tmp_path):
    rng, refusals = np.random.default_rng(0), []
    for _ in range(40):
        try:
            imported(write_fixed_head(tmp_path / "odd.onnx", random_outputs(rng)))
        except InvalidInputError as error:
            refusals.append(str(error))
    assert len(refusals) > 20
    assert not [
        each for each in refusals if not re.search("Export it|Write a|--family|--head|--labels", each)
    ]
