"""Class names from a text file, a dataset's YAML or a model's JSON config."""

import json
import re
from pathlib import Path
from typing import Any

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.yaml_file import YamlFile, read_small_file

_PADDING = " \t,;\u00a0\u200b\ufeff\x1a"
_COMMENT = re.compile(r"^(#(?!\d)|//).*|\s#\s.*")
_STRUCTURE = re.compile(r"^[\[{]\s*($|['\"\d])|[:{\[]$|^(names|nc)\s*[:=]")
_QUOTED = re.compile(r"^(['\"])(.*)\1$")
_NUMBERED = re.compile(r"\"?(?P<id>\d{1,9})\"?(\s*(?P<mark>[:,;=\t]|[.)-]\s)\s*|\s+)(?P<name>.+)")


def read_labels(path: Path) -> tuple[str, ...]:
    """One label a line, or from a YAML or JSON file its `names`, its `id2label` or its whole content."""
    read = {".yaml": _yaml, ".yml": _yaml, ".json": _json}.get(path.suffix.lower(), _lines)
    content = read(path)
    if isinstance(content, dict):
        content = content.get("names", content.get("id2label", content))
    labels = tuple(" ".join(label.split()) for label in labels_from(content, str(path)))
    if "" in labels:
        raise InvalidInputError(f"{path} has no name for class {labels.index('')}.")
    return labels


def labels_from(names: Any, where: str) -> tuple[str, ...]:
    """Takes a list of names, or a mapping from every class id to its name."""
    if isinstance(names, dict) and all(str(key).isdecimal() for key in names):
        by_id = {str(key): name for key, name in names.items()}
        if missing := [index for index in range(len(by_id)) if str(index) not in by_id]:
            raise InvalidInputError(f"{where} has no name for class {missing[0]}. Ids must count up from 0.")
        names = [by_id[str(index)] for index in range(len(by_id))]
    if not (names and isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InvalidInputError(f"{where} holds no labels. Give a list of names, or `id: name` for each.")
    return tuple(names)


def _yaml(path: Path) -> Any:
    return YamlFile(path).read()


def _json(path: Path) -> Any:
    try:
        return json.loads(read_small_file(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid JSON: {error}.") from error


def _lines(path: Path) -> list[str]:
    """Comments, ids, bullets, quotes and a trailing comma are no part of the labels."""
    text = read_small_file(path).decode("utf-8-sig", "replace")
    if "\0" in text or "\ufffd" in text:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8, one label a line.")
    lines = [_COMMENT.sub("", line.strip(_PADDING)).strip(_PADDING) for line in text.splitlines()]
    lines = [line for line in lines if line]
    if other := next((line for line in lines if _STRUCTURE.search(line)), None):
        raise InvalidInputError(
            f"{path} has the line {other[:40]!r}, which is no label. Write one label a line, or name a YAML "
            "or JSON file by its suffix."
        )
    if all(line.startswith(("- ", "* ")) for line in lines):
        lines = [line[2:].strip() for line in lines]
    return [_QUOTED.sub(r"\2", line) for line in _without_ids(lines, path)]


def _without_ids(lines: list[str], path: Path) -> list[str]:
    """Ids may count from 0 or 1. Labels such as `20 km/h` and `30 km/h` only look numbered."""
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    ids, names = [int(match["id"]) for match in numbered], [match["name"] for match in numbered]
    marked = any(match["mark"] for match in numbered[:2]) and len(numbered) > len(lines) / 2
    listed = len(numbered) == len(lines) and min(ids, default=2) < 2 and len(set(names)) > len(names) / 2
    if not (marked or listed):
        return lines
    if len(numbered) < len(lines):
        line = next(line for line in lines if not _NUMBERED.fullmatch(line))
        raise InvalidInputError(
            f"{path} numbers its labels, but not {line[:40]!r}. Number or remove that line."
        )
    for expected, found in enumerate(sorted(ids), start=min(*ids, 1)):
        if found != expected:
            raise InvalidInputError(
                f"{path} has the id {found} where {expected} should come. Give every class one line."
            )
    return [name for _, name in sorted(zip(ids, names, strict=True))]
