"""What a family is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from boxcar_server.arrays import Array
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.defaults import Defaults
from boxcar_server.spec.head import HeadOptions
from boxcar_server.spec.input import Input


@dataclass(frozen=True)
class Sample:
    """All that is known of a file before its family is."""

    outputs: Mapping[str, Array]
    """What it gave for one frame of noise: NumPy, with a batch axis of 1."""
    height: int
    width: int
    metadata: Mapping[str, str] = field(default_factory=dict)
    classes: int | None = None
    """The number of labels, where the user or the file gave them."""
    head: HeadOptions = field(default_factory=HeadOptions)
    """What the user said of the head."""

    def of_rank(self, rank: int) -> list[str]:
        return [name for name, array in self.outputs.items() if array.ndim == rank]


@dataclass(frozen=True)
class Match:
    """One way to read a file's outputs."""

    roles: Mapping[str, str]
    """For each name that `Family.read` looks up, the file's output. The build renames them."""
    columns: int | None
    """How many scores a row has. None where a row names its class."""
    likely: bool = True
    """False where the shapes fit, but nothing speaks for this family over another."""
    head: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the spec's `head` that the sample shows."""
    input: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the spec's `input` in which this file departs from its family."""
    fault: str | None = None
    """What the user must change in the spec, if this is the family."""
    conventional: bool = False
    """True where one exporter alone writes such a head, so that the family's `input` is its convention."""


@dataclass(frozen=True)
class Family:
    name: str
    models: str
    """Those that users know it by."""
    match: Callable[[Sample], Match | None]
    read: Callable[[Mapping[str, Array], Spec], Head]
    """Makes views only. `read_head` then applies the keys of `head` that all families share."""
    input: Input = field(default_factory=Input)
    defaults: Defaults = field(default_factory=Defaults)
    own_keys: tuple[str, ...] = ()
    """Keys of the spec's `head` that are not for all families."""

    def __str__(self) -> str:
        return f"{self.name} ({self.models})"
