"""Detecting with an imported graph in this process, under any pre-processing."""

import functools
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from boxcar.contract import wire
from boxcar_build.importers.onnx.inputs import PIXELS
from boxcar_build.importers.onnx.running import noise_frames
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.spec import Spec
from boxcar_server.spec.defaults import Defaults
from boxcar_server.spec.input import Input
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import results_of
from boxcar_server.stages.stage import FRAMES, TABLE, Tensors, run_stages

LEAST_SCORE = 0.1


class Objects(NamedTuple):
    boxes_xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]


class TrialDetector:
    """The server's own stages, on onnxruntime and the NumPy twins."""

    def __init__(self, model: onnx.ModelProto, spec: Spec) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        limits = spec.limits.model_copy(update={"max_candidates": 1000, "max_detections": 100})
        defaults = Defaults(score_threshold=LEAST_SCORE)
        keys = {"device": "cpu", "backend": "onnxruntime", "limits": limits, "defaults": defaults}
        self._spec = spec.model_copy(update=keys)
        self._rules = rules_for({}, model_info(self._spec))

    @functools.cached_property
    def is_blind(self) -> bool:
        """Whether the outputs ignore the picture, so that every pre-processing is as good as another."""
        frames = noise_frames(2, self._spec.input)
        first, second = (self._network({PIXELS: frame[None]}) for frame in (frames[0], 255 * frames[1]))
        return all(np.array_equal(first[name], second[name]) for name in first)

    def detect(self, pixels: NDArray[np.uint8], recipe: Input) -> Objects:
        stages = stages_for(self._spec.model_copy(update={"input": recipe}), lambda _: self._network)
        table = table_for([(pixels.shape[0], pixels.shape[1])], self._rules, recipe.canvas)
        with np.errstate(all="ignore"):  # Wrong pixels can make a network overflow.
            tensors = run_stages(
                (stage for stage in stages if stage.name != "masks"), {FRAMES: [pixels], TABLE: table}
            )
        results = results_of(tensors)
        count = results[wire.COUNT][0]
        return Objects(*(results[name][0, :count] for name in (wire.BOXES, wire.SCORES, wire.CLASSES)))

    def _network(self, tensors: Tensors) -> Tensors:
        feed = {value.name: tensors[value.name] for value in self._session.get_inputs()}
        names = [value.name for value in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed), strict=True))
