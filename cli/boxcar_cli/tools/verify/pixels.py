"""Comparing what two networks were given, and naming the usual ways for it to differ."""

import itertools
import math

import numpy as np

from boxcar_cli.tools.verify.results import Check
from boxcar_cli.tools.verify.tolerances import PIXEL_LEVELS
from boxcar_server.arrays import Array
from boxcar_server.ops.table import frames_of
from boxcar_server.spec.input import Input

_FURTHEST_SHIFT = 3
_PLACE = ["placed_width", "placed_height", "left", "top"]


def check_pixels(expected: Array, got: Array, tables: tuple[Array, Array], recipe: Input) -> Check:
    """Canvases are (3, H, W). The tables say where each side believes that it put the frame."""
    if got.shape != expected.shape:
        sizes = (f"{height}x{width}" for _, height, width in (got.shape, expected.shape))
        return Check(faults=("the server's canvas is {}, and the model's {}".format(*sizes),))
    expected, got = levels(expected, recipe), levels(got, recipe)
    ours, theirs = (frames_of(table)[0][_PLACE].item() for table in tables)
    faults = [] if _same(expected, got) else [_diagnose(expected, got, ours)]
    if ours != theirs:
        places = ("{}x{} at ({}, {})".format(*place) for place in (theirs, ours))
        faults.append("the server takes the frame to be {} on the canvas, and not {}".format(*places))
    return Check({"of 255 levels": float(np.abs(expected - got).max())}, tuple(faults))


def levels(canvas: Array, recipe: Input) -> Array:
    """In 0..255 again, if it was normalised as the recipe says."""
    mean, std = np.array([recipe.mean, recipe.std], np.float32)[..., None, None]
    return canvas * std + mean


def _same(expected: Array, got: Array) -> bool:
    return bool(np.allclose(expected, got, rtol=0, atol=PIXEL_LEVELS))


def _diagnose(expected: Array, got: Array, place: tuple[int, int, int, int]) -> str:
    width, height, left, top = place
    frame = np.s_[:, top : top + height, left : left + width]
    if _same(expected[frame], got[frame]):
        return "the picture is right, but the padding has another colour"
    if _same(expected[frame][::-1], got[frame]):
        return "the red and blue channels are swapped"
    if shift := _shift(expected, got):
        return "the picture is shifted by {} px in x and {} px in y".format(*shift)
    for channels in (expected[frame], expected[frame][::-1]):
        if all(map(_is_linear, channels, got[frame])):
            swapped = "" if channels.strides[0] > 0 else ", and red and blue are swapped"
            return f"the picture is normalised with another mean or std{swapped}"
    return (
        f"the pixels differ by {np.abs(expected - got).mean():.2g} of 255 on average, as from another resize"
    )


def _shift(expected: Array, got: Array) -> tuple[int, int] | None:
    reach = _FURTHEST_SHIFT
    inner = np.s_[:, reach:-reach, reach:-reach]
    steps = range(-reach, reach + 1)
    shifts = sorted(itertools.product(steps, steps), key=lambda xy: math.hypot(*xy))
    moved = (xy for xy in shifts if _same(np.roll(expected, xy, (2, 1))[inner], got[inner]))
    nearest = next(moved, None)
    return None if nearest == (0, 0) else nearest  # (0, 0) if only the rim differs


def _is_linear(expected: Array, got: Array) -> bool:
    """Whether one plane is the other, scaled and offset."""
    if not np.isfinite(got).all():
        return False
    terms = np.stack([got.ravel(), np.ones(got.size)], axis=1)
    return _same(expected.ravel(), terms @ np.linalg.lstsq(terms, expected.ravel(), rcond=None)[0])
