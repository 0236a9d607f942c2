"""What a family is made of."""

import functools
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from boxcar_server.arrays import Array
from boxcar_server.families.tensor import Tensor
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.defaults import Defaults
from boxcar_server.spec.head import HeadOptions
from boxcar_server.spec.input import Input


@dataclass(frozen=True)
class Sample:
    """All that is known of a file before its family is."""

    tensors: Mapping[str, Tensor]
    """Its outputs for one frame of noise, as floats: rows as [1,A,columns] and maps as [1,channels,h,w]."""
    height: int
    width: int
    metadata: Mapping[str, str] = field(default_factory=dict)
    classes: int | None = None
    """The number of labels, where the user or the file gave them."""
    head: HeadOptions = field(default_factory=HeadOptions)
    """What the user said of the head."""
    operators: frozenset[str] = frozenset()
    """The kinds of node in its graph."""
    feeds: Mapping[str, Set[str]] = field(default_factory=dict)
    """For each output, the others that are computed from it."""
    kernels: frozenset[int] = frozenset()
    """The heights of its convolutions' kernels."""

    @functools.cached_property
    def outputs(self) -> Mapping[str, Array]:
        return {name: tensor.values for name, tensor in self.tensors.items()}

    def is_columns_first(self, name: str) -> bool:
        """Whether the file itself gives this output as [1,columns,A]."""
        return self.tensors[name].operator == "Transpose"

    def of_rank(self, rank: int) -> list[str]:
        return [name for name, array in self.outputs.items() if array.ndim == rank]


@dataclass(frozen=True)
class Match:
    """One way to read a file's outputs."""

    roles: Mapping[str, str | Tensor]
    """For each name that `Family.read` looks up, one of the sample's outputs, or a tensor made of them."""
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
    condition: str = ""
    """For a match that is not likely: when it is the right one, as in "if its boxes are rotated"."""

    def tensors(self, sample: Sample) -> dict[str, Tensor]:
        return {
            role: sample.tensors[each] if isinstance(each, str) else each for role, each in self.roles.items()
        }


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
