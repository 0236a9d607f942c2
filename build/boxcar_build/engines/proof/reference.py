"""What onnxruntime and the NumPy twins make of the proof's photos."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxcar import Detections
from boxcar.results.detections import unpack
from boxcar_build.samples import Sample
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.runtime.networks import load_network
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import answer, results_of
from boxcar_server.stages.stage import FRAMES, TABLE, Tensors, run_stages

Network = Callable[[Tensors], Tensors]
"""From a batch of FP32 host arrays to the same, by name."""

_BEST_ROWS, _MASK_SIDE = 100, 24
_DITHERS = 3
_EVERY_ROW = {"score_threshold": 0, "iou_threshold": 1, "multi_label": True, "class_agnostic": False}


class Photo(NamedTuple):
    name: str
    size_hw: tuple[int, int]
    tensors: Tensors
    """All that the stages make of it."""


class Reference:
    def __init__(self, spec: Spec, folder: Path, samples: Sequence[Sample]) -> None:
        """`folder` holds the spec's graphs."""
        self.spec = spec = _for_best_rows(spec)
        self._info = model_info(spec)
        self._stages = stages_for(spec, functools.partial(load_network, spec, folder))
        self.networks = [stage.name for stage in self._stages if stage.name in spec.networks]
        """In the order that they run."""
        self.photos = [self._trace(sample) for sample in samples]

    def best_rows(self, photo: Photo, tensors: Tensors | None = None) -> Detections:
        outputs = answer(results_of(tensors or photo.tensors), 0, 1)
        return unpack(outputs, self._info, [photo.size_hw])[0]

    def best_rows_from(
        self, photo: Photo, network: str, outputs: Tensors, later: Mapping[str, Network]
    ) -> Detections:
        """With these outputs in place of the network's own, and with `later` for networks that follow."""
        start = [stage.name for stage in self._stages].index(network) + 1
        stages = [stage._replace(run=later.get(stage.name, stage.run)) for stage in self._stages[start:]]
        with np.errstate(all="ignore"):
            return self.best_rows(photo, run_stages(stages, {**photo.tensors, **outputs}))

    @functools.cached_property
    def dithered(self) -> list[list[Detections]]:
        """For a few tries, each photo's best rows when its pixels move as far as rounding to bytes does.

        Rows that change then are the model's own unrest, as a DETR's idle queries and an R-CNN's
        proposals have it, and no engine can be held to them.
        """
        random, level = np.random.default_rng(0), 1 / float(np.mean(self.spec.input.std))
        (name,) = self.spec.networks[BACKBONE].inputs

        def rows_of(photo: Photo) -> Detections:
            pixels = photo.tensors[name]
            moved = pixels + (random.random(pixels.shape, np.float32) - 0.5) * level
            return self.best_rows_from(photo, self._stages[0].name, {name: moved}, {})

        return [[rows_of(photo) for photo in self.photos] for _ in range(_DITHERS)]

    def scale(self, photo: Photo) -> float:
        """How many of the photo's pixels one of the canvas's covers."""
        height, width = photo.size_hw
        placed = self._info.canvas.place(height, width)
        return max(height / placed.height, width / placed.width)

    def _trace(self, sample: Sample) -> Photo:
        height, width = sample.pixels.shape[:2]
        table = table_for([(height, width)], rules_for(_EVERY_ROW, self._info), self._info.canvas)
        tensors = run_stages(self._stages, {FRAMES: [sample.pixels], TABLE: table})
        return Photo(Path(sample.name).name, (height, width), tensors)


def _for_best_rows(spec: Spec) -> Spec:
    """On the CPU, with caps of the proof's own. Those of an R-CNN are sizes in its graphs, and stay."""
    rows = spec.limits.max_detections if spec.rcnn else _BEST_ROWS
    limits = spec.limits.model_copy(update={"max_detections": rows, "max_candidates": 4 * rows})
    keys: dict[str, Any] = {"device": "cpu", "backend": "onnxruntime", "limits": limits}
    return spec.model_copy(update=keys if spec.rcnn else {**keys, "mask_size": _MASK_SIDE})
