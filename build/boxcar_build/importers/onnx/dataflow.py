"""Following a value up through the operators that only select or rearrange it."""

import math
from collections.abc import Iterator

import numpy as np
import onnx

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.graph import SHAPE_READERS, add_node, downstream, producers, upstream
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.operators import has_fixed_shapes
from boxcar_build.importers.onnx.running import Frames, pixel_tensors, trace

REARRANGERS = (
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Identity",
    "Cast",
    "Slice",
    "Split",
)
GATHERERS = ("Gather", "GatherND", "GatherElements", "Compress")
REDUCERS = ("ReduceMax", "TopK")


class UntraceableError(InvalidInputError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Its post-processing cannot be cut off, since {what}. Export it without NMS. "
            "For a torchvision R-CNN, use torchvision:NAME."
        )


class Dataflow:
    """A graph, with the measured shape of each tensor whose shape the picture cannot change."""

    def __init__(self, model: onnx.ModelProto, frames: Frames) -> None:
        self.model, self.frames, self.batch = model, frames, len(frames)
        self.producers = producers(model)
        nodes = model.graph.node
        unknown = [value.name for value in model.graph.input if value.name != PIXELS]
        unknown += [name for node in nodes if not has_fixed_shapes(node) for name in node.output]
        self.varying = downstream(model, unknown)
        self.from_pixels = downstream(model, [PIXELS], stop_at=SHAPE_READERS)
        fixed = [name for name in pixel_tensors(model) if name not in self.varying]
        self.shapes = trace(model, frames, shapes=fixed).shapes

    def constant(self, name: str) -> Frames | None:
        if not name or name in self.from_pixels or name in self.varying:
            return None
        return np.asarray(trace(self.model, self.frames, shapes=(), values=[name]).values[name])

    def lineage(self, name: str) -> Iterator[str]:
        """The tensor, then each one further up whose values it holds unchanged."""
        yield name
        while (node := self.producers.get(name)) and self._passes_on(node, name):
            name = node.input[0]
            yield name

    def _passes_on(self, node: onnx.NodeProto, output: str) -> bool:
        if node.op_type in REDUCERS or (node.op_type in GATHERERS and node.input[1] in self.from_pixels):
            return True
        if node.op_type not in REARRANGERS + GATHERERS:
            return False
        before, after = self.shapes.get(node.input[0]), self.shapes.get(output)
        if before is None or after is None:
            return True
        # One frame of the batch counts as unchanged. A few columns of a head do not.
        return _sizes(after) in (_sizes(before), _sizes(before[1:]) if before[:1] == (self.batch,) else None)

    def origin(self, name: str) -> str | None:
        """The furthest tensor of its lineage that has rows for a whole batch, else for the only frame."""
        fixed = [each for each in self.lineage(name) if each in self.shapes]
        batched = [
            each for each in fixed if len(self.shapes[each]) >= 3 and self.shapes[each][0] == self.batch
        ]
        return next(reversed(batched or (fixed if self.batch == 1 else [])), None)

    def boxes_behind(self, name: str, scores: str) -> tuple[str, int]:
        """The boxes that a tensor was made from before the scores had any part in it, and their number."""
        eligible = upstream(self.model, [name]) - downstream(self.model, [scores], stop_at=SHAPE_READERS)
        sizes = _sizes(self.frame_shape(scores))
        for each in reversed(list(self.shapes)):
            if each in eligible and (boxes := self.origin(each)):
                shape = self.frame_shape(boxes)
                rows = next((size for size in shape if size in sizes), 0)
                if rows and 4 in shape and math.prod(shape) in (4 * rows, 4 * math.prod(sizes)):
                    return boxes, rows
        raise UntraceableError("no boxes were found beside its scores")

    def frame_shape(self, name: str) -> tuple[int, ...]:
        shape = self.shapes[name]
        return shape[1:] if shape[:1] == (self.batch,) else shape

    def as_rows(self, name: str, rows: int) -> str:
        """Lay a tensor out as [B, rows, ...], adding nodes where it is not."""
        shape = self.frame_shape(name)
        if len(shape) >= 2 and shape[0] == rows and shape != self.shapes[name]:
            return name
        columns, rows_first = math.prod(shape) // rows, _sizes(shape[: shape.index(rows)]) == []
        target = (rows, columns) if rows_first else (columns, rows)
        if self.shapes[name] != (self.batch, *target):
            name = add_node(self.model, "Reshape", name, np.array([-1, *target], np.int64))
        return name if rows_first else add_node(self.model, "Transpose", name, perm=[0, 2, 1])


def _sizes(shape: tuple[int, ...]) -> list[int]:
    return sorted(size for size in shape if size != 1)
