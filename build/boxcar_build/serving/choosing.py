"""Which of a repository's detectors a command means."""

from collections.abc import Sequence

from boxcar import InvalidInputError
from boxcar.contract.wire import DEFAULT_NAME
from boxcar_server.spec import Spec


def choose_detector(specs: Sequence[Spec], name: str, where: object) -> Spec:
    """A lone detector need not be named."""
    by_name = {spec.name: spec for spec in specs}
    if name in by_name:
        return by_name[name]
    if len(specs) == 1 and name == DEFAULT_NAME:
        return specs[0]
    cure = f"give --name with one of {', '.join(by_name)}" if specs else "write one with boxcar build"
    raise InvalidInputError(f"{where} holds no detector named {name!r}; {cure}")
