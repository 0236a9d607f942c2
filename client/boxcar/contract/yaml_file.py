"""YAML read as text: every scalar stays a string, so a label such as `no` or `007` is what was typed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from boxcar.contract.errors import InvalidInputError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1 << 20, 200_000, 32

KeyPath = tuple[str | int, ...]


def read_small_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InvalidInputError(f"{path} is over 1 MiB, too large for a file of settings or labels.")
    return content


class _ShallowLoader(yaml.SafeLoader):
    """The scanner's time grows with the square of the depth of brackets."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_more_tokens()


@dataclass
class YamlFile:
    path: Path
    lines: dict[KeyPath, int] = field(default_factory=dict)
    """Where each key and list item stands, once read."""

    def read(self) -> Any:
        """Strings, lists and dicts. A named key whose value is null or blank is left out."""
        content = read_small_file(self.path)
        try:
            root = yaml.compose(content, _ShallowLoader)
            return {} if root is None else self._value(root, ())
        except yaml.YAMLError as error:
            raise InvalidInputError(f"{self.path} is not valid YAML: {_describe(error, content)}") from error
        except RecursionError as error:
            raise InvalidInputError(f"{self.path} is nested too deeply.") from error

    def place(self, keys: KeyPath) -> str:
        """The file and line of a key, or of the nearest key around it."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.path}, line {self.lines[keys]}" if keys else str(self.path)

    def _value(self, node: yaml.Node, keys: KeyPath) -> Any:
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if len(self.lines) > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise InvalidInputError(f"{self.path} holds too many values, or aliases that expand to them.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*keys, index)) for index, item in enumerate(node.value)]
        return node.value

    def _mapping(self, node: yaml.MappingNode, keys: KeyPath) -> dict[str, Any]:
        mapping = {}
        for key, item in node.value:
            here, line = (*keys, key.value), key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InvalidInputError(f"{self.path}, line {line}: a key must be plain text.")
            if here in self.lines:
                raise InvalidInputError(f"{self.place(here)}: `{key.value}` is given again on line {line}.")
            self.lines[here] = line
            value = self._value(item, here)
            if key.value.isdecimal() or not item.tag.endswith(":null"):
                mapping[key.value] = value
        return mapping


def _describe(error: yaml.YAMLError, content: bytes) -> str:
    if (at := content.find(":\N{NO-BREAK SPACE}".encode())) >= 0:
        line = len(content[: at + 1].splitlines())
        return f"line {line}: a no-break space follows the colon. Type a plain space there."
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}."
    return f"{str(error).splitlines()[0]}. Save it as UTF-8 text."
