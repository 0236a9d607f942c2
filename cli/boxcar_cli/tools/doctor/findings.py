"""What a check reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "error"]
    """An error stops Triton or fails requests. A warning may, or costs speed."""
    subject: str
    text: str
    cure: str = ""


def mebibytes(size: int) -> str:
    return f"{-(-size // 2**20):,} MiB"
