"""A call's options, checked and turned into the request parameters of one served model."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple

from boxcar.contract import wire
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.fingerprint import FINGERPRINT, fingerprint
from boxcar.contract.outputs import row_shapes
from boxcar.contract.parameter_kinds import region
from boxcar.contract.parameter_kinds import whole as whole
from boxcar.contract.parameters import ParameterOptions, write_parameters

MOST_IN_FLIGHT = 4096
"""Each takes a thread."""
SMALLEST_TILE, LARGEST_TILE, MOST_OVERLAP = 16, 1 << 16, 0.9

Parameters = tuple[tuple[str, wire.Value], ...]


class Options(ParameterOptions, total=False):
    """What every detecting call takes: the request parameters, and what the client does itself."""

    masks: bool | None
    """False leaves a segmentation model's masks on the server."""
    tile: int | None
    """The side, in the frame's pixels, of overlapping tiles that are looked at besides the whole."""
    overlap: float | None
    """The least share of its side that a tile has in common with the next."""


def settled(options: Options) -> Options:
    """Refuse unknown names, and copy the collections, since a retry needs them again as they are now."""
    if not Options.__optional_keys__.issuperset(options):
        unknown = options.keys() - Options.__optional_keys__
        raise TypeError(f"unknown option {min(unknown)!r}; choose from {', '.join(Options.__annotations__)}")
    options = options.copy()
    if isinstance(classes := options.get("classes"), Mapping):
        raise InvalidInputError(
            f"classes lists the classes to keep. For a threshold for each class, pass score={classes!r:.80}"
        )
    if classes is not None:
        several = isinstance(classes, Iterable) and not isinstance(classes, str)
        options["classes"] = tuple(classes) if several else (classes,)  # type: ignore[arg-type, typeddict-item]
    if isinstance(score := options.get("score"), Mapping):
        options["score"] = dict(score)
    if (roi := options.get("roi")) is not None:
        options["roi"] = region("roi", roi)
    if (tile := options.get("tile")) is not None:
        options["tile"] = whole("tile", tile, SMALLEST_TILE, LARGEST_TILE)
    if (overlap := options.get("overlap")) is not None and not (
        isinstance(overlap, Real) and 0 <= float(overlap) <= MOST_OVERLAP
    ):
        raise InvalidInputError(
            f"overlap must be a share of a tile, from 0 to {MOST_OVERLAP}, got {overlap!r}"
        )
    return options


def asks_for_masks(options: Options) -> bool:
    return options.get("masks") in (None, True)


class Question(NamedTuple):
    """What a request asks about its frames."""

    parameters: Parameters
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, options: Options, info: wire.ModelInfo) -> "Question":
        """`options` must be `settled`."""
        parameters = ((FINGERPRINT, fingerprint(info)), *write_parameters(options, info).items())
        unwanted = None if asks_for_masks(options) else wire.MASKS
        outputs = (output.name for output in row_shapes(info) if output.name != unwanted)
        return cls(parameters, (wire.COUNT, *outputs))


class StandingQuestion:
    """The question of options that never change. It is made again only when the model does."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._last: tuple[wire.ModelInfo, Question] | None = None

    def of(self, info: wire.ModelInfo) -> Question:
        if (last := self._last) is None or last[0] is not info:
            last = self._last = info, Question.of(self._options, info)
        return last[1]
