"""The pre-processing that a graph does itself, before its first layer."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.graph import SHAPE_READERS, output_names, pruned, upstream
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.running import RunError, Shapes, run, trace

RESIZERS = ("Resize", "Upsample")
OPERATORS = (
    *RESIZERS,
    *("Add", "Sub", "Mul", "Div", "BatchNormalization", "Cast", "Identity", "Pad"),
    *("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Gather", "Slice", "Split", "Concat"),
)
WIDEST_BORDER = 7
"""Pixels. Converters write the padding of the first convolution as a node of its own."""
COLOURS = np.array([[0, 0, 0], [100, 0, 0], [0, 100, 0], [0, 0, 100], [30, 60, 90]], np.float32)


@dataclass(frozen=True)
class Preamble:
    """The first layer sees `mixing @ pixel + offset`, with a row for each of its channels."""

    mixing: NDArray[np.float64] = field(default_factory=lambda: np.eye(3))
    offset: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    size: tuple[int, int] | None = None
    """The height and width that the graph brings pictures to, if it does."""
    pads: bool = False
    scales: bool = False
    """Whether it resizes by a constant factor, and not to a size."""
    geometry: tuple[str, ...] = ()
    """The outputs of the nodes that resize and pad."""

    @property
    def gain(self) -> NDArray[np.float64]:
        gain: NDArray[np.float64] = self.mixing.sum(axis=1)
        return gain

    @property
    def normalises(self) -> bool:
        return not (np.allclose(self.gain, 1, atol=0.01) and np.allclose(self.offset, 0, atol=0.01))

    @property
    def is_grey(self) -> bool:
        return bool(np.count_nonzero(self.mixing[0] > 0.01 * self.gain[0]) > 1)

    @property
    def swaps(self) -> bool:
        """Whether the first layer's first channel has more of the input's last than of its first."""
        return bool(self.mixing[0, 2] > self.mixing[0, 0])


def read_preamble(model: onnx.ModelProto, shape: tuple[int, ...]) -> Preamble:
    """Measure it on plain colours, so that it does not matter how it is written. `shape` is the input's."""
    nodes, exits = _opening(model)
    if not nodes:
        return Preamble()
    try:
        made = [name for node in nodes for name in node.output]
        shapes = {PIXELS: shape, **trace(model, np.zeros(shape, np.float32), shapes=made).shapes}
        pictures = (name for name in reversed(made) if len(shapes[name]) == 4 and shapes[name][1] in (1, 3))
        entry = next((name for name in pictures if not _bypassed(name, nodes, exits)), None)
        if entry is None:
            return Preamble()
        frames = np.broadcast_to(
            COLOURS.repeat(shape[0], axis=0)[..., None, None], (5 * shape[0], *shape[1:])
        )
        seen = run(pruned(model, [entry]), np.ascontiguousarray(frames), batch=shape[0])[entry]
    except RunError:  # The whole graph is run next, and that reports the fault.
        return Preamble()
    black, *primaries, mixed = seen[:: shape[0], :, seen.shape[2] // 2, seen.shape[3] // 2].astype(float)
    mixing = (primaries - black).T / 100
    is_linear = np.allclose(mixing @ COLOURS[-1] + black, mixed, 1e-3, 1e-3)
    mixing, black = np.broadcast_to(mixing, (3, 3)), np.broadcast_to(black, 3)
    if not (is_linear and _keeps_colours(mixing)):
        mixing, black = np.eye(3), np.zeros(3)
    before = upstream(model, [entry])
    nodes = [node for node in nodes if node.output[0] in before]
    weights = {tensor.name for tensor in model.graph.initializer}
    scales = any(
        node.op_type in RESIZERS and len(node.input) < 4 and node.input[-1] in weights for node in nodes
    )
    return _with_geometry(Preamble(mixing, black, scales=scales), nodes, shapes, entry)


def _keeps_colours(mixing: NDArray[np.float64]) -> bool:
    """Whether it only scales the channels, reverses them or makes grey. Any other mixture is a layer."""
    gain = mixing.sum(axis=1, keepdims=True)
    forms = (np.eye(3), np.eye(3)[::-1], mixing[:1] / gain[:1]) if (gain > 0).all() else ()
    return any(np.allclose(mixing / gain, form, atol=1e-3) for form in forms)


def _opening(model: onnx.ModelProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that may be pre-processing, and the tensors that the rest of the graph takes from them."""
    weights = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    nodes, made, learnt, exits = [], {PIXELS}, set[str](), set[str]()
    for node in model.graph.node:
        if node.op_type in SHAPE_READERS or not (made | learnt).intersection(node.input):
            continue
        mixes = node.op_type == "Conv" and weights.get(node.input[1]) in ((1, 3, 1, 1), (3, 3, 1, 1))
        if (node.op_type in OPERATORS or mixes) and not learnt.intersection(node.input):
            nodes.append(node)
            made.update(node.output)
        else:
            learnt.update(filter(None, node.output))
            exits |= made.intersection(node.input)
    return nodes, exits | made.intersection(output_names(model))


def _bypassed(name: str, nodes: list[onnx.NodeProto], exits: set[str]) -> bool:
    """Whether the pixels also reach the network by a way that avoids this tensor."""
    reached = {PIXELS}
    for node in nodes:
        if reached.intersection(node.input):
            reached |= set(node.output) - {name}
    return bool(reached & exits)


def _with_geometry(colours: Preamble, nodes: list[onnx.NodeProto], shapes: Shapes, entry: str) -> Preamble:
    pads = [
        node
        for node in nodes
        if node.op_type == "Pad"
        and not 0 < np.subtract(shapes[node.output[0]], shapes[node.input[0]]).max() <= WIDEST_BORDER
    ]
    geometry = tuple(node.output[0] for node in nodes if node.op_type in RESIZERS or node in pads)
    if not geometry:
        return colours
    height, width = [side for side in shapes[geometry[-1]][-3:] if side > 3][-2:]
    if shapes[entry][2] < height or shapes[entry][3] < width:
        raise InvalidInputError(
            f"It resizes the picture to {height}x{width} and then crops it, so its boxes cannot be placed. "
            "Export the network without its pre-processing."
        )
    return replace(colours, size=(height, width), pads=bool(pads), geometry=geometry)
