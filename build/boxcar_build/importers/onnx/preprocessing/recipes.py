"""The ways in which networks are trained to see pixels, and what to feed a graph so that they do."""

from typing import Any, Literal, NamedTuple

import numpy as np

from boxcar_build.importers.onnx.preprocessing.preamble import Preamble
from boxcar_server.spec.input import Input

Triple = tuple[float, float, float]


class Normalisation(NamedTuple):
    """Both are in pixel values, with red first."""

    mean: Triple
    std: Triple

    @classmethod
    def of(cls, recipe: Input) -> "Normalisation":
        step = -1 if recipe.channels == "bgr" else 1
        return cls(_triple(recipe.mean[::step]), _triple(recipe.std[::step]))

    def scaled(self, factor: float) -> "Normalisation":
        return Normalisation(self.mean, _triple(np.multiply(self.std, factor)))

    def is_like(self, other: "Normalisation") -> bool:
        """A few levels or per cent make no difference that a network would show."""
        return bool(np.allclose(self.mean, other.mean, 0, 3) and np.allclose(self.std, other.std, 0.03, 0))

    def applied_to(self, recipe: Input, channels: str) -> Input:
        step = -1 if channels == "bgr" else 1
        fill = recipe.fill if channels == recipe.channels else recipe.fill[::-1]
        keys = {"channels": channels, "mean": self.mean[::step], "std": self.std[::step], "fill": fill}
        return recipe.model_copy(update=keys)


UNIT = Normalisation((0, 0, 0), (255, 255, 255))
RAW = Normalisation((0, 0, 0), (1, 1, 1))
IMAGENET = Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
SIGNED = Normalisation((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
USUAL = (UNIT, RAW, IMAGENET, SIGNED, Normalisation(IMAGENET.mean, RAW.std))


def other_order(channels: str) -> Literal["rgb", "bgr"]:
    return "rgb" if channels == "bgr" else "bgr"


def through(preamble: Preamble, seen: Normalisation, channels: str) -> Normalisation:
    """What to feed the graph, in this channel order, so that its first layer sees pixels normalised so."""
    step = -1 if (channels == "bgr") != preamble.swaps else 1
    mean = np.add(seen.mean, preamble.offset[::step] * seen.std)
    fed = Normalisation(_triple(mean), _triple(preamble.gain[::step] * seen.std))
    return next((plain for plain in (RAW, UNIT) if preamble.normalises and fed.is_like(plain)), fed)


def range_for(preamble: Preamble) -> Normalisation | None:
    """A graph that normalises takes 0..255 or 0..1: the one that leaves its first layer a usual range."""
    if not preamble.normalises:
        return None
    for fed in (RAW, UNIT):
        span, offset = preamble.gain.mean() * 255 / fed.std[0], preamble.offset.mean()
        is_small = 0.5 < span < 6 and -span <= offset < 0.01
        if is_small or (abs(span - 255) < 10 and (abs(offset) < 0.01 or -200 < offset < -50)):
            return fed
    return None


def as_flags(recipe: Input) -> str:
    mean, std = (
        ",".join(f"{value:g}" for value in (values if len(set(values)) > 1 else values[:1]))
        for values in (recipe.mean, recipe.std)
    )
    return f"--mean={mean} --std={std} --channels={recipe.channels} --resize={recipe.resize}"


def _triple(values: Any) -> Triple:
    first, second, third = (float(f"{value:.6g}") for value in values)
    return first, second, third
