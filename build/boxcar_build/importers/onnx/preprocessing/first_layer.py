"""What a network's first convolution shows of the pixels that it was trained on. No objects are needed."""

import numpy as np
import onnx
from numpy.typing import NDArray

from boxcar_build.importers.onnx.graph import attributes_of, downstream, producers, pruned, upstream
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.running import noise_frames, run
from boxcar_server.spec.input import Input

USUAL_RESPONSES = (0.04, 100)
"""The spread of its livelier outputs. Trained layers give 0.1 to 30, and a wrong range is 58 times off."""
FEWEST_FILTERS = 8
LEAST_LEAN = 0.1
"""Random weights seldom reach this. The 18 trained networks that were measured gave 0.13 to 0.57."""


class FirstLayer:
    """Has no opinion of a graph that does not open with a bank of spatial filters."""

    def __init__(self, model: onnx.ModelProto, canvas: Input) -> None:
        output = _output_of_first_layer(model)
        self._layer = pruned(model, [output]) if output else None
        self._canvas = canvas.model_copy(update={"mean": (0, 0, 0), "std": (1, 1, 1)})

    def suits(self, recipe: Input) -> bool:
        """Whether pixels in this range drive the layer about as hard as trained layers are driven."""
        if self._layer is None:
            return True
        (spreads,) = self._spreads(noise_frames(1, self._canvas), recipe)
        least, most = USUAL_RESPONSES
        return bool(least < np.percentile(spreads, 75) < most)

    def lean(self, recipe: Input) -> float:
        """Above zero if the input's first channel looks red, and below if blue, in standard errors.

        Blue carries the least of a photo's detail, so filters that were trained on photos heed it least.
        """
        if self._layer is None:
            return 0
        frames = np.full((2, 3, recipe.height, recipe.width), 114, np.float32)
        noise = np.random.default_rng(0).uniform(-100, 100, frames.shape[2:])
        frames[0, 0] += noise
        frames[1, 2] += noise
        first, last = self._spreads(frames, recipe) ** 2
        alive = first + last > 1e-3 * np.median(first + last)
        leans = (first - last)[alive] / (first + last)[alive]
        if len(leans) < FEWEST_FILTERS / 2 or abs(leans.mean()) < LEAST_LEAN:
            return 0
        return float(leans.mean() * np.sqrt(len(leans)) / (leans.std() + 1e-6))

    def _spreads(self, pixels: NDArray[np.float32], recipe: Input) -> NDArray[np.float64]:
        """(frames, filters): the deviation of each filter's output, away from the padded border."""
        assert self._layer is not None
        mean, std = np.array([recipe.mean, recipe.std], np.float32)[..., None, None]
        (maps,) = run(self._layer, (pixels - mean) / std, batch=1).values()
        margin = min(maps.shape[2:]) // 4
        spreads: NDArray[np.float64] = maps[..., margin : -margin or None, margin : -margin or None].std(
            axis=(2, 3), dtype=np.float64
        )
        return spreads


def _output_of_first_layer(model: onnx.ModelProto) -> str | None:
    """With its batch normalisation, if that is a node of its own."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    made_by, from_pixels = producers(model), downstream(model, [PIXELS])
    for node in model.graph.node:
        if node.op_type != "Conv" or node.input[0] not in from_pixels:
            continue
        weights = node.input[1]
        while weights in made_by and made_by[weights].input:  # They may be quantised.
            weights = made_by[weights].input[0]
        shape = shapes.get(weights, ())
        if shape[2:] == (1, 1) and shape[0] <= 3:  # It only mixes colours.
            continue
        is_bank = len(shape) == 4 and shape[0] >= FEWEST_FILTERS and min(shape[2:]) > 1
        before = {made_by[name].op_type for name in upstream(model, node.input[:1]) if name in made_by}
        if not is_bank or attributes_of(node).get("group", 1) > 1 or before & {"ConvInteger", "QLinearConv"}:
            return None
        norms = (each for each in model.graph.node if each.op_type == "BatchNormalization")
        return str(next((each for each in norms if each.input[0] == node.output[0]), node).output[0])
    return None
