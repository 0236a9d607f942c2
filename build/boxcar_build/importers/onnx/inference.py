"""Putting a spec together: a family's habits, then what the file shows, then what the user said."""

from collections.abc import Mapping
from typing import Any

from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.labels import label_columns
from boxcar_server.families import FAMILIES
from boxcar_server.families.family import Family, Match
from boxcar_server.spec import Spec
from boxcar_server.spec.file import layered, parse_spec


def infer_spec(
    asked: Spec, found: Mapping[str, Any], family: Family, match: Match, notes: list[Note]
) -> Spec:
    """`found` holds the keys that the graph and its metadata gave."""
    habits = {"input": family.input.model_dump(), "defaults": family.defaults.model_dump()}
    given = asked.model_dump(exclude_unset=True, exclude_none=True)
    keys = layered(habits, {"head": match.head, "input": match.input}, found, given)
    head = keys["head"]
    keys["family"] = family.name
    keys["labels"] = label_columns(found["labels"], match.columns, head.get("background", -1), notes)
    if found.get("normalized_outputs") and "normalized_outputs" not in given:
        keys["normalized_outputs"] = bool(head.get("normalized"))
    spec = parse_spec(keys)
    notes += _ignored_keys(given.get("head", {}), family)

    settled = layered({"head": {}}, found, given)["head"]
    if shown := spec.head.model_dump(mode="json", exclude=set(settled), exclude_none=True):
        notes.append(Note("read", f"{as_yaml(shown)}, from a test frame (`head` in boxcar.yaml)"))
    return spec


def _ignored_keys(head: Mapping[str, Any], family: Family) -> list[Note]:
    others = {key for other in FAMILIES.values() for key in other.own_keys} - set(family.own_keys)
    return [
        Note("warning", f"`head.{key}` is ignored: the family {family.name} does not read it")
        for key in head
        if key in others
    ]


def as_yaml(keys: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}: {str(value).lower()}" for key, value in keys.items())
