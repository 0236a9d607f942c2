"""The parameters of a request that sets none."""

from typing import Annotated, Any

from pydantic import BeforeValidator, create_model

from boxcar.contract import parameter_kinds as kinds
from boxcar.contract.parameters import PARAMETERS
from boxcar_server.spec.section import Fraction, Section


def _keyed_by_text(value: object) -> object:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value


_TYPES: dict[kinds.Kind, Any] = {
    kinds.SCORE: Fraction,
    kinds.FRACTION: Fraction,
    kinds.SWITCH: bool,
    kinds.CLASS_THRESHOLDS: Annotated[dict[str, Fraction] | None, BeforeValidator(_keyed_by_text)],
}
"""How a spec writes each kind of parameter that can have a default there."""
_KEYS: dict[str, Any] = {
    each.name: (_TYPES[each.kind], each.default) for each in PARAMETERS if each.kind in _TYPES
}


class Defaults(create_model("Parameters", __base__=Section, **_KEYS)):  # type: ignore[misc]
    """These hold for requests that do not set them. `class_thresholds` maps labels or ids to scores."""
