"""What a graph's post-processing reads besides boxes and scores."""

import math

from boxcar_build.importers.onnx.dataflow import Dataflow, UntraceableError
from boxcar_build.importers.onnx.graph import SHAPE_READERS, downstream, output_names, upstream


def masks_or_keypoints(flow: Dataflow, scores: str, rows: int, taken: set[str]) -> dict[str, str]:
    """The tensors by role: prototypes and their coefficients, or what may be keypoints, or none."""
    read = _read_by_tail(flow, scores)
    whole_head = upstream(flow.model, [scores])
    origins = [origin for name in read if (origin := flow.origin(name)) and origin not in taken | whole_head]
    by_width = {
        math.prod(shape) // rows: name
        for name in origins
        if rows in (shape := flow.frame_shape(name)) and all(shape)
    }
    for name in read:
        if prototypes := _map_behind(flow, name, rows):
            channels = flow.shapes[prototypes][1]
            if channels not in by_width:
                raise UntraceableError("no mask coefficients were found beside its prototypes")
            return {"coefficients": by_width[channels], "prototypes": prototypes}
    if 1 in by_width:
        raise UntraceableError("it also returns a value for each box, which may be its angle")
    keypoints = [name for width, name in by_width.items() if width % 3 == 0 or width > 4]
    return {"keypoints": keypoints[0]} if keypoints else {}


def _read_by_tail(flow: Dataflow, scores: str) -> list[str]:
    """The tensors that meet something computed from the scores, or that pass it by as outputs."""
    model = flow.model
    tail = downstream(model, [scores], stop_at=SHAPE_READERS)
    read = [name for node in model.graph.node if tail.intersection(node.input) for name in node.input]
    return [name for name in read + output_names(model) if name in flow.shapes and name not in tail]


def _map_behind(flow: Dataflow, name: str, rows: int) -> str | None:
    """The [B,P,h,w] that a tensor holds, as it is or flattened for a matrix product."""
    lineage = list(flow.lineage(name))
    node = flow.producers.get(lineage[-1])
    if node and node.op_type == "Reshape":
        lineage.append(node.input[0])
    shapes = {each: flow.shapes.get(each, ()) for each in lineage}
    return next((each for each, shape in shapes.items() if len(shape) == 4 and rows not in shape), None)
