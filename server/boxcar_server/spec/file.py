"""Reading and writing `boxcar.yaml`."""

import difflib
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.yaml_file import KeyPath, YamlFile
from boxcar_server.spec import Spec
from boxcar_server.spec.labels import labels_from, read_labels
from boxcar_server.spec.migrations import upgraded
from boxcar_server.spec.record import RECORD, Origin, dotted, origins_in

PATH_KEYS = ("source", "weights", "calibrate", "sample")
_GIVEN: Origin = "given"


class SpecFile(NamedTuple):
    spec: Spec
    origins: dict[str, Origin]
    """Of each key in the file, by its dotted name."""
    labels_file: Path | None


def paths_in(spec: Spec) -> list[str]:
    """The values of its `PATH_KEYS`. Some may be globs, or name a model that is no file."""
    return [name for name in (spec.source, spec.weights, spec.calibrate, *spec.sample) if name]


def read_spec(path: Path | str) -> Spec:
    """Only the keys in the file are in `model_fields_set`. Relative paths start at the file's folder."""
    return read_spec_file(path).spec


def read_spec_file(path: Path | str) -> SpecFile:
    file = YamlFile(Path(path))
    keys, folder = file.read(), file.path.absolute().parent
    if not isinstance(keys, dict):
        raise InvalidInputError(f"{path} is not a spec: it should hold keys, such as `source: model.onnx`.")
    keys = upgraded(keys, f"{file.place(('format_version',))}: ")
    record = keys.pop(RECORD, None)
    origins = origins_in(keys, record) if isinstance(record, dict) else dict.fromkeys(dotted(keys), _GIVEN)
    for key in ("source", "weights"):
        if isinstance(keys.get(key), str):
            keys[key] = _resolve(keys[key], folder)
    if keys.get("calibrate") and isinstance(keys["calibrate"], str):
        keys["calibrate"] = str(folder / Path(keys["calibrate"]).expanduser())
    if isinstance(samples := keys.get("sample"), str | list):
        keys["sample"] = [
            str(folder / Path(name).expanduser()) if isinstance(name, str) else name
            for name in ([samples] if isinstance(samples, str) else samples)
            if name
        ]
    if isinstance(keys.get("labels"), str):
        keys["labels"] = folder / Path(keys["labels"]).expanduser()
    labels_file = keys["labels"] if isinstance(keys.get("labels"), Path) else None
    return SpecFile(parse_spec(keys, place=file.place), origins, labels_file)


def parse_spec(keys: Mapping[str, Any], *, place: Callable[[KeyPath], str] | None = None) -> Spec:
    """Check a spec's keys, from a file or a caller. `labels` may be the path of a file of labels."""
    keys = {key: value for key, value in upgraded(keys).items() if key != RECORD}
    labels = keys.get("labels")
    if isinstance(labels, str | Path):
        keys = {**keys, "labels": read_labels(Path(labels).expanduser())}
    elif isinstance(labels, dict):
        keys = {**keys, "labels": labels_from(labels, place(("labels",)) if place else "`labels`")}
    try:
        return Spec.model_validate(keys)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{place(fault['loc'])}: " if place else ""
        raise InvalidInputError(where + _explain(fault)) from error


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's keys from several places. Later ones win, key by key within a section."""
    keys: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_sections = isinstance(value, Mapping) and isinstance(keys.get(key), Mapping)
            keys[key] = {**keys[key], **value} if both_sections else value
    return keys


def write_spec(spec: Spec, path: Path | str) -> None:
    Path(path).write_text(spec_text(spec), encoding="utf-8")


def spec_text(spec: Spec) -> str:
    return as_yaml(spec.model_dump(mode="json", exclude_none=True))


def as_yaml(keys: Mapping[str, Any]) -> str:
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


class _Dumper(yaml.SafeDumper):
    """Writes a key on each line, and lists of plain values in brackets."""

    def represent_sequence(
        self, tag: str, sequence: Any, flow_style: bool | None = None
    ) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, not any(isinstance(item, dict) for item in sequence))


def _resolve(value: str, folder: Path) -> str:
    """Leaves alone what is no path: `hf://...`, `torchvision:NAME`, the name of a model or of weights."""
    path = folder / Path(value).expanduser()
    is_file = value and path.suffix and not value.startswith(("hf://", "torchvision:"))
    is_folder = value and (path / "config.json").is_file()
    return str(path) if is_file or is_folder or value.startswith("./") else value


def _explain(fault: ErrorDetails) -> str:
    name = ".".join(str(key) for key in fault["loc"])
    if fault["type"] == "missing":
        return f"`{name}` is missing."
    if fault["type"] == "string_pattern_mismatch":
        return f"`{name}` cannot be {fault['input']!r:.80}: use up to 100 ASCII letters, digits, _, . and -."
    if fault["type"] != "extra_forbidden":
        expected = fault["msg"].replace("Input should", "it should").replace("valid tuple", "list")
        return f"`{name}` cannot be {fault['input']!r:.80}: {expected.split(' or instance of')[0]}."
    *parents, typed = fault["loc"]
    siblings = _keys_under(parents)
    nested = [f"{section}.{key}" for section in siblings for key in _keys_under([*parents, section])]
    misplaced = [key for key in nested if key.endswith(f".{typed}")]
    if nearest := misplaced or difflib.get_close_matches(str(typed), siblings, n=1):
        return f"`{name}` is not a key. Did you mean `{nearest[0]}`?"
    return f"`{name}` is not a key. The keys here are {', '.join(siblings)}."


def _keys_under(parents: list[str | int]) -> list[str]:
    section: type[BaseModel] | None = Spec
    for key in parents:
        if section and isinstance(key, str) and key in section.model_fields:
            section = _section_in(section.model_fields[key].annotation)
    return list(section.model_fields) if section else []


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if hasattr(annotation, "model_fields"):
        return typing.cast(type[BaseModel], annotation)
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)
