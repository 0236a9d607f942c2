"""Class names from a text file, a dataset's YAML or a model's JSON config."""

import json
import re
from pathlib import Path
from typing import Any

from boxcar.contract.errors import InvalidInputError
from boxcar_server.spec.yaml_file import YamlFile, read_small_file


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
    """Where every line starts with its own id, as in `0: person`, that is no part of the label."""
    try:
        text = read_small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8, one label a line.") from error
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    numbered = [re.fullmatch(r"(\d+)[\s:,]+(.+)", line) for line in lines]
    names = [match[2] for index, match in enumerate(numbered) if match and match[1] == str(index)]
    return names if len(names) == len(lines) else lines
