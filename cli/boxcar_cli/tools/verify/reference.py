"""The reference: the model's own ONNX graph on onnxruntime in FP32, between the NumPy twins."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from boxcar import Detections
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import unpack
from boxcar_build.importers.onnx.dequantizing import is_quantised
from boxcar_cli.tools.verify.original import Original
from boxcar_server.arrays import Array
from boxcar_server.families import blank_head, read_head
from boxcar_server.ops.collect import collect
from boxcar_server.ops.nms import nms
from boxcar_server.ops.table import FIELD_WORDS, FIELDS, GEOMETRY, Flag, frames_of, table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.runtime.networks import load_network
from boxcar_server.spec import BACKBONE
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import answer, results_of
from boxcar_server.stages.stage import CANDIDATES, FOUND, FRAMES, PASSED, TABLE, Tensors, run_stages


class Reference:
    """Works on one frame at a time."""

    def __init__(self, original: Original, folder: Path, served: ModelInfo) -> None:
        """The server's room for detections and its mask size are followed where that hides no fault."""
        spec, limits = original.spec, original.spec.limits
        keys: dict[str, Any] = {"device": "cpu", "backend": "onnxruntime"}
        if spec.rcnn is None:
            most = max(limits.max_detections, int(served.defaults["max_detections"]))
            keys["limits"] = limits.model_copy(update={"max_detections": most})
            keys["mask_size"] = served.mask_size or spec.mask_size
        self.spec = spec = spec.model_copy(update=keys)
        self.description, self.is_quantised = original.description, is_quantised(original.graphs[BACKBONE])
        for name, graph in original.graphs.items():
            onnx.save(graph, folder / f"{name}.onnx")
        self.info = model_info(spec)
        self.stages = {stage.name: stage for stage in stages_for(spec, partial(load_network, spec, folder))}
        self.suppresses = bool(spec.rcnn) or blank_head(spec).suppress
        sorts = any(node.op_type == "TopK" for node in original.graphs[BACKBONE].graph.node)
        self.has_fixed_rows = self.suppresses and not sorts
        """Rounding reorders sorted rows, and moves the boxes of a DETR's idle queries far."""

    def trace(self, frame: Array) -> Tensors:
        return run_stages(self.stages.values(), {FRAMES: [frame], TABLE: self.table(frame)})

    def table(self, frame: Array) -> Array:
        return table_for([frame.shape[:2]], rules_for({}, self.info), self.info.canvas)

    def replay(self, frame: Array, served: Tensors) -> dict[str, Any]:
        """What each stage after the pixels makes of the input that the server's had, by our own rules."""
        table = self.table(frame)
        table[:, GEOMETRY] = served[TABLE][:, GEOMETRY]
        ours = {TABLE: table}
        for stage in list(self.stages.values())[1:]:
            ours |= stage.run({**ours, **served, TABLE: table})
        return ours

    def after_backbone(self, tensors: Tensors) -> Tensors:
        return run_stages(list(self.stages.values())[2:], tensors)

    def kept(self, tensors: Tensors) -> Detections:
        frame = frames_of(tensors[TABLE])[0]
        size_hw = int(frame["height"]), int(frame["width"])
        return unpack(answer(results_of(tensors), 0, 1), self.info, [size_hw])[0]

    def candidates(self, tensors: Tensors) -> Detections:
        """All that enter NMS, in the frame's pixels."""
        candidates = tensors[CANDIDATES]
        room = max(1, int(candidates.counts[0]))
        table = with_fields(tensors[TABLE], max_detections=room)
        head = (
            dataclasses.replace(read_head(tensors, self.spec), keypoints=None) if self.info.rotated else None
        )
        found = collect(candidates, nms(candidates, table, room=room, suppress=False), table, head=head)
        return self.kept({TABLE: table, FOUND: found, PASSED: tensors[PASSED]})

    def pool(self, tensors: Tensors, *, above: float, multi_label: bool = True) -> Detections:
        """The candidates at another threshold, not cut to the frame."""
        flags = Flag.UNCLIPPED | Flag.MULTI_LABEL * multi_label
        table = with_fields(tensors[TABLE], score_threshold=max(above, np.finfo("f4").tiny), flags=flags)
        table[:, FIELD_WORDS:] = 0  # No class keeps a threshold of its own.
        return self.candidates(run_stages([self.stages["decode"]], {**tensors, TABLE: table}))


def with_fields(table: Array, **fields: Any) -> Array:
    """A copy of one frame's table, with other rules."""
    changed = table.copy()
    for name, value in fields.items():
        changed[0, :FIELD_WORDS].view(FIELDS)[name] = value
    return changed
