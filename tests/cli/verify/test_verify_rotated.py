"""Rotated boxes are compared as they are turned, and not by the upright boxes around them."""

import math

import numpy as np
import pytest

from boxcar_build import build
from boxcar_cli.tools.verify.running import verify
from support.graphs import write_fixed_head


def write_ships(path, angle):
    """A ship, a copy of it that NMS drops, and a buoy."""
    rows = np.tile(np.float32([32, 32, 8, 8, 0.01, 0.01, 0]), (84, 1))
    rows[:3] = [32, 32, 30, 8, 0.9, 0, angle], [32, 32, 30, 8, 0.8, 0, angle], [10, 20, 6, 4, 0, 0.5, 0]
    names = "{0: 'ship', 1: 'buoy'}"
    return write_fixed_head(path, {"output0": rows.T}, author="Ultralytics", task="obb", names=names)


@pytest.mark.parametrize(
    ("topology", "angle", "stage"),
    [("ensemble", math.pi / 6, None), ("fused", math.pi / 6, None), ("fused", -math.pi / 6, "end to end")],
)
def test_a_box_that_is_turned_the_other_way_differs(tmp_path, patches, topology, angle, stage):
    build(write_ships(tmp_path / "ships.onnx", math.pi / 6), tmp_path / "models", topology=topology)
    write_ships(tmp_path / "ships.onnx", angle)
    report = verify(tmp_path / "models", [patches])
    statuses = {each.name: each.status for each in report.stages}
    assert report.figures[0].counts == (2, 2)
    assert statuses[stage] == "differs" if stage else set(statuses.values()) == {"agrees"}
