"""Outputs, and what can be made of them. The build adds the same steps to the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxcar_server.arrays import Array


@dataclass(frozen=True, eq=False)
class Tensor:
    """The values for one test frame, with a batch axis of 1, and how they are computed."""

    values: Array
    operator: str
    """An ONNX operator or, with no `inputs`, the name of one of the file's outputs."""
    inputs: tuple["Tensor | Array", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def sources(self) -> set[str]:
        """The file's outputs that it is made of."""
        parts = [each.sources for each in self.inputs if isinstance(each, Tensor)]
        return set().union(*parts) if parts else {self.operator}

    def reshape(self, *frame_shape: int) -> "Tensor":
        values = self.values.reshape(1, *frame_shape)
        if values.shape == self.shape:
            return self
        return Tensor(values, "Reshape", (self, np.array([-1, *values.shape[1:]], np.int64)))

    def transpose(self, *order: int) -> "Tensor":
        """Two in a row become one, or none."""
        if self.inputs and self.operator == "Transpose" and isinstance(before := self.inputs[0], Tensor):
            return before.transpose(*(self.attributes["perm"][axis] for axis in order))
        if list(order) == sorted(order):
            return self
        return Tensor(self.values.transpose(order), "Transpose", (self,), {"perm": order})

    def columns(self, start: int, stop: int | None = None) -> "Tensor":
        """A range of the last axis."""
        start, stop, _ = slice(start, stop).indices(self.shape[-1])
        if stop - start == self.shape[-1]:
            return self
        bounds = (np.array([each], np.int64) for each in (start, stop, len(self.shape) - 1))
        return Tensor(self.values[..., start:stop], "Slice", (self, *bounds))

    def sigmoid(self) -> "Tensor":
        return Tensor(0.5 + 0.5 * np.tanh(self.values / 2), "Sigmoid", (self,))

    def sqrt(self) -> "Tensor":
        return Tensor(np.sqrt(self.values.clip(0)), "Sqrt", (self,))

    def __mul__(self, other: "Tensor | Array | float") -> "Tensor":
        return self._with(other, "Mul", np.multiply)

    def __add__(self, other: "Tensor | Array | float") -> "Tensor":
        return self._with(other, "Add", np.add)

    def _with(self, other: "Tensor | Array | float", operator: str, function: np.ufunc) -> "Tensor":
        if isinstance(other, Tensor):
            return Tensor(function(self.values, other.values), operator, (self, other))
        constant = np.asarray(other, np.float32)
        return Tensor(function(self.values, constant), operator, (self, constant))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts], axis)
    return Tensor(values, "Concat", tuple(parts), {"axis": axis})
