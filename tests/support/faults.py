"""Faults to plant in a served CPU detector. Its steps read which one is on from a file, at every call."""

import dataclasses
from pathlib import Path

import numpy as np

from boxcar_cli.tools.verify.reference import with_fields
from boxcar_server.ops.table import FLAGS, GEOMETRY, Flag
from boxcar_server.runtime import networks
from boxcar_server.stages import common, single

MODEL_PY = """\
import runpy
runpy.run_path({script!r})["plant"]({switch!r})
from boxcar_server.model import TritonPythonModel
"""


def swapped_channels(letterbox, *args, **options):
    return letterbox(*args, **options)[:, ::-1].copy()


def pad_off_by_one(letterbox, *args, **options):
    return np.roll(letterbox(*args, **options), 1, axis=2)


def inverse_pad_off_by_one(collect, candidates, kept, table, **options):
    table = table.copy()
    table[:, GEOMETRY][:, 4] += 1
    return collect(candidates, kept, table, **options)


def raised_threshold(table_for, sizes, rules, canvas):
    return with_fields(table_for(sizes, rules, canvas), score_threshold=0.6)


def other_weights(network, tensors):
    outputs = network(tensors)
    outputs["rows"][:, 4:7] *= 0.9
    return outputs


def overflow(network, tensors):
    outputs = network(tensors)
    outputs["prototypes"][0, 0, 0, 0] = np.inf
    return outputs


def candidate_cap(top_k, keys, k):
    return top_k(keys, k=2)


def edge_pixels_in_iou(nms, candidates, table, **options):
    table = table.copy()
    table[:, FLAGS] |= Flag.PLUS_ONE
    return nms(candidates, table, **options)


def masks_upside_down(prototype_masks, prototypes, *args, **options):
    return prototype_masks(prototypes[:, :, ::-1], *args, **options)


@dataclasses.dataclass
class Switched:
    """A function, or the one of its faults that the file names."""

    function: object
    faults: list
    switch: Path

    def __call__(self, *args, **options):
        for fault in self.faults:
            if fault.__name__ == self.switch.read_text():
                return fault(self.function, *args, **options)
        return self.function(*args, **options)


def plant(switch):
    from boxcar_server.steps import tables

    for module, name, *faults in (
        (common, "letterbox", swapped_channels, pad_off_by_one),
        (common, "top_k", candidate_cap),
        (common, "nms", edge_pixels_in_iou),
        (common, "collect", inverse_pad_off_by_one),
        (single, "prototype_masks", masks_upside_down),
        (tables, "table_for", raised_threshold),
    ):
        setattr(module, name, Switched(getattr(module, name), faults, Path(switch)))
    load = networks.load_network
    networks.load_network = lambda *args: Switched(load(*args), [other_weights, overflow], Path(switch))
