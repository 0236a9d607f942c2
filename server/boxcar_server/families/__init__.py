"""Families of single-stage detectors: how to recognise each one's head, and how to read it."""

from collections.abc import Mapping

import numpy as np

from boxcar_server.arrays import Array
from boxcar_server.ops.head import Head
from boxcar_server.spec import BACKBONE, Spec


def read_head(outputs: Mapping[str, Array], spec: Spec) -> Head:
    """View the backbone's outputs, NumPy or CuPy, as the spec's family lays them out."""
    arrays = [outputs[name] for name in spec.networks[BACKBONE].outputs]
    rows = next(array for array in arrays if array.ndim == 3).transpose(0, 2, 1)
    prototypes = next((array for array in arrays if array.ndim == 4), None)
    end = 4 + len(spec.labels)
    return Head(
        boxes=rows[..., :4],
        scores=rows[..., 4:end],
        coefficients=None if prototypes is None else rows[..., end:],
        prototypes=prototypes,
    )


def blank_head(spec: Spec) -> Head:
    """The head of one frame of zeros, for its shapes and constants."""
    shapes = spec.networks[BACKBONE].outputs
    return read_head({name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}, spec)
