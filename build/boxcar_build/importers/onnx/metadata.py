"""The notes that exporters leave in an ONNX file."""

import ast
from collections.abc import Mapping
from typing import Any

from boxcar.contract.errors import InvalidInputError

MAX_CHARACTERS = 1 << 20
OTHER_TASKS = {
    "classify": "classifies whole pictures",
    "semantic": "labels pixels",
}


def literal(metadata: Mapping[str, str], key: str) -> Any:
    """A value written as Python or JSON writes data, or None. It is parsed, never run."""
    try:
        return ast.literal_eval(metadata.get(key, "")[:MAX_CHARACTERS])
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def check_task(metadata: Mapping[str, str]) -> None:
    if does := OTHER_TASKS.get(metadata.get("task", "")):
        raise InvalidInputError(
            f"This model {does}, and finds no boxes. Give one that was trained for the task detect, segment, "
            "pose or obb."
        )
