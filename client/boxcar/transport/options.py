"""A call's options, checked and turned into the request parameters of one served model."""

from collections.abc import Iterable, Mapping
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

Parameters = tuple[tuple[str, wire.Value], ...]


class Options(ParameterOptions, total=False):
    """What every detecting call takes: the request parameters, and what the client does itself."""

    masks: bool | None
    """False leaves a segmentation model's masks on the server."""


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
    return options


class Question(NamedTuple):
    """What a request asks about its frames."""

    parameters: Parameters
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, options: Options, info: wire.ModelInfo) -> "Question":
        """`options` must be `settled`."""
        parameters = ((FINGERPRINT, fingerprint(info)), *write_parameters(options, info).items())
        unwanted = None if options.get("masks") in (None, True) else wire.MASKS
        outputs = (output.name for output in row_shapes(info) if output.name != unwanted)
        return cls(parameters, (wire.COUNT, *outputs))

    def without(self, name: str) -> "Question":
        return self._replace(parameters=tuple(pair for pair in self.parameters if pair[0] != name))
