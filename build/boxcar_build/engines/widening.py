"""Which layers of an FP16 engine stay in FP32: as few as keep its answers, found in steps."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx

from boxcar_build.engines.precision import in_fp16
from boxcar_build.engines.proof.tensors import LARGEST_FP16
from boxcar_build.importers.onnx.graph import producers, subgraphs, upstream
from boxcar_build.importers.onnx.operators import QDQ

HEADROOM = 4
"""Other pictures give larger values than the few that were measured."""
_SMALLEST_FP16 = 2.0**-14
"""Below it, FP16 has ever fewer bits."""
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_SUMS = ("ReduceMean", "ReduceSum")
_DELICATE = (
    *("LayerNormalization", "InstanceNormalization", "GroupNormalization", "LpNormalization"),
    *("ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceProd", *_SUMS),
    *("Softmax", "LogSoftmax", "Softplus", "Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Sin", "Cos"),
    "GridSample",
)
_BEFORE_DIVIDING = (*_SUMS, "Add", "Sqrt", "Pow", "Reciprocal", "Clip", "Max", "Expand", "Cast")
_KINDS_NAMED = 4


class Widening(NamedTuple):
    graph: onnx.ModelProto
    layers: str
    """Those in FP32, in words; empty if there are none."""


def widenings(graph: onnx.ModelProto, peaks: Mapping[str, float]) -> Iterator[Widening]:
    """FP16 forms of a prepared graph, each with more in FP32 than the last."""
    nodes = graph.graph.node
    fixed = {place for place, node in enumerate(nodes) if node.op_type in QDQ or subgraphs(node)}
    norms = _written_out_norms(graph)
    large, large_if_squares = (
        _touching(graph, {name for name, peak in peaks.items() if LARGEST_FP16 < peak * room < math.inf})
        for room in (HEADROOM, HEADROOM**2)
    )
    small = _touching(graph, {name for name, peak in peaks.items() if 0 < peak < _SMALLEST_FP16})
    delicate = {place for place, node in enumerate(nodes) if node.op_type in _DELICATE}
    steps = [
        large.union(*(norm for norm in norms if norm & large_if_squares)),
        small.union(delicate, *norms, _after_last(graph, _WEIGHTED)),
        _after_last(graph, ("Conv", "ConvTranspose")),
    ]
    wide: set[int] = set()
    for number, step in enumerate(steps):
        if number == 0 or step - fixed - wide:
            wide |= step - fixed
            yield Widening(
                in_fp16(graph, wide), _in_words([nodes[place] for place in sorted(wide)], len(nodes))
            )


def _touching(graph: onnx.ModelProto, tensors: set[str]) -> set[int]:
    nodes = enumerate(graph.graph.node)
    return {place for place, node in nodes if tensors.intersection([*node.input, *node.output])}


def _after_last(graph: onnx.ModelProto, kinds: tuple[str, ...]) -> set[int]:
    """Nodes that no layer of these kinds depends on: box arithmetic, or a transformer after convolutions."""
    nodes = graph.graph.node
    before = upstream(graph, [node.output[0] for node in nodes if node.op_type in kinds])
    return {place for place, node in enumerate(nodes) if not before.intersection(node.output)}


def _written_out_norms(graph: onnx.ModelProto) -> list[set[int]]:
    """Each runs from a square, through its sum and root, to the node that divides by them."""
    nodes, makers = graph.graph.node, producers(graph)
    readers: dict[str, list[int]] = {}
    for place, node in enumerate(nodes):
        for name in node.input:
            readers.setdefault(name, []).append(place)
    norms = []
    for place, node in enumerate(nodes):
        squares = node.op_type == "Mul" and node.input[0] == node.input[1]
        squares |= node.op_type == "Pow" and node.input[1] not in makers
        ahead = list(readers.get(node.output[0], []))
        if squares and any(nodes[each].op_type in _SUMS for each in ahead):
            norm = {place}
            while ahead:
                if (step := ahead.pop()) not in norm:
                    norm.add(step)
                    if nodes[step].op_type in _BEFORE_DIVIDING:
                        ahead += readers.get(nodes[step].output[0], [])
            norms.append(norm)
    return norms


def _in_words(wide: list[onnx.NodeProto], total: int) -> str:
    if not wide:
        return ""
    kinds = [kind for kind, _ in Counter(node.op_type for node in wide).most_common()]
    named = ", ".join(kinds[:_KINDS_NAMED]) + (" and others" if len(kinds) > _KINDS_NAMED else "")
    return f"{len(wide)} of {total} layers ({named})"
