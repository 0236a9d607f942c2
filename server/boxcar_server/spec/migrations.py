"""Bringing the keys of an older spec to today's format. No other code knows the older ones."""

from collections.abc import Callable, Mapping
from typing import Any

from boxcar.contract.errors import InvalidInputError
from boxcar_server.spec import FORMAT_VERSION, FROM_THE_MODEL, STANDING
from boxcar_server.spec.record import RECORD, Origin, dotted, record_of


def upgraded(keys: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """The keys in today's format, without `format_version`. `where` starts the message of a refusal."""
    current = dict(keys)
    version = str(current.pop("format_version", 1))
    known = [str(each) for each in range(1, FORMAT_VERSION + 1)]
    if version not in known:
        raise InvalidInputError(
            f"{where}format_version is {version:.40}, and this Boxcar reads 1 to {FORMAT_VERSION}. "
            "Upgrade boxcar-triton to use a spec from a newer release."
        )
    for migrate in _MIGRATIONS[known.index(version) :]:
        current = migrate(current)
    return current


def _from_format_1(keys: dict[str, Any]) -> dict[str, Any]:
    """A spec that someone typed is unchanged. One that a build wrote has `networks`, and had no record."""

    def origin_of(key: str) -> Origin:
        if key.partition(".")[0] in FROM_THE_MODEL or key in FROM_THE_MODEL:
            return "unsure"
        return "inferred" if key in STANDING else "given"

    if "networks" not in keys:
        return keys
    return {RECORD: record_of(keys, {key: origin_of(key) for key in dotted(keys)}), **keys}


_MIGRATIONS: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = (_from_format_1,)
