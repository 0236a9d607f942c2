"""The `record` section of a built spec, which tells the user's settings from what the build chose.

It lists keys by their origin, each with a checksum of the value that the build wrote. A key that it does not
list with its present value was typed by hand. So a spec tells them apart by itself, wherever it is copied.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

Origin = Literal["given", "inferred", "unsure", "edited"]
"""`unsure` is either of the first two: the key comes from a format that did not say."""

RECORD = "record"
SETTINGS: tuple[Origin, ...] = ("given", "edited")
"""The origins of the keys that are the user's."""

_LISTED: tuple[Origin, ...] = ("given", "inferred", "unsure")
_SECTIONS = ("input", "head", "defaults", "limits", "serving")
_NEVER_SETTINGS = ("format_version", "networks", "rcnn")
_FRACTION = re.compile(r"-?\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)")


def dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's keys on one level, with names such as `input.mean`."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        if key in _SECTIONS and isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            flat[key] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `dotted`."""
    keys: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, key = name.rpartition(".")
        (keys.setdefault(section, {}) if section else keys)[key] = value
    return keys


def record_of(keys: Mapping[str, Any], origins: Mapping[str, Origin]) -> dict[str, dict[str, str]]:
    """The section for these keys. One with no origin was inferred."""
    record: dict[str, dict[str, str]] = {origin: {} for origin in _LISTED}
    for key, value in dotted(keys).items():
        if key not in _NEVER_SETTINGS and (origin := origins.get(key, "inferred")) in record:
            record[origin][key] = _checksum(value)
    return {origin: listed for origin, listed in record.items() if listed}


def origins_in(keys: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Origin]:
    """The origin of each of a file's keys, by its dotted name."""
    lists = {origin: listed for origin in _LISTED if isinstance(listed := record.get(origin), Mapping)}

    def origin_of(key: str, checksum: str) -> Origin:
        if key in _NEVER_SETTINGS:
            return "inferred"
        return next((origin for origin, listed in lists.items() if listed.get(key) == checksum), "edited")

    return {key: origin_of(key, _checksum(value)) for key, value in dotted(keys).items()}


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(_as_text(value), sort_keys=True).encode()).hexdigest()[:6]


def _as_text(value: Any) -> Any:
    """The same for a value and for its YAML, whichever program wrote that."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return f"{float(text):.12g}" if _FRACTION.fullmatch(text) else text
