"""Class names from a text file or a dataset's YAML."""

from pathlib import Path
from typing import Any

from boxcar._errors import InvalidInputError
from boxcar_server.yaml_file import YamlFile, read_small_file


def read_labels(path: Path) -> tuple[str, ...]:
    """One label a line, or from a YAML or JSON file its `names`, its `id2label` or its whole content."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        content = YamlFile(path).read()
        if isinstance(content, dict):
            content = content.get("names", content.get("id2label", content))
        return labels_from(content, str(path))
    try:
        text = read_small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8, one label a line.") from error
    return labels_from([line.strip() for line in text.splitlines() if line.strip()], str(path))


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
