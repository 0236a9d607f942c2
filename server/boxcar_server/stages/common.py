"""The stages that every kind of detector has."""

from collections.abc import Callable

from boxcar_server.arrays import Array, cupy
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.collect import collect
from boxcar_server.ops.head import Head
from boxcar_server.ops.letterbox import letterbox
from boxcar_server.ops.nms import nms
from boxcar_server.ops.rotated_nms import rotated_nms
from boxcar_server.ops.scores import filter_scores
from boxcar_server.ops.top_k import top_k
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages.stage import CANDIDATES, FOUND, FRAMES, PASSED, TABLE, Stage, Tensors


def constant(spec: Spec, array: Array) -> Array:
    """A host array on the spec's device. Call it while making a stage, not while running one."""
    return cupy().asarray(array, order="C") if spec.device == "gpu" else array


def letterbox_stage(spec: Spec) -> Stage:
    (name,) = spec.networks[BACKBONE].inputs

    def run(tensors: Tensors) -> Tensors:
        frames = tensors.get(FRAMES, ())
        return {name: letterbox(frames, tensors[TABLE], recipe=spec.input, dtype=spec.tensor_dtype)}

    return Stage("letterbox", run)


def detection_stages(
    spec: Spec, head_of: Callable[[Tensors], Head], *, clip: bool = False, min_size: float = 0.0
) -> list[Stage]:
    """From a head to the kept boxes. `clip` and `min_size` apply before NMS."""
    class_count, room = len(spec.labels), spec.limits.max_detections

    def decode(tensors: Tensors) -> Tensors:
        head, table = head_of(tensors), tensors[TABLE]
        passed = filter_scores(head, table, class_count=class_count)
        best = top_k(passed, k=spec.limits.max_candidates)
        candidates = decode_boxes(head, best, table, class_count=class_count, clip=clip, min_size=min_size)
        return {CANDIDATES: candidates, PASSED: passed.counts}

    def suppress(tensors: Tensors) -> Tensors:
        head, table, candidates = head_of(tensors), tensors[TABLE], tensors[CANDIDATES]
        if head.angles is None:
            kept = nms(candidates, table, room=room, suppress=head.suppress)
        else:
            kept = rotated_nms(candidates, head.angles, table, room=room, suppress=head.suppress)
        return {FOUND: collect(candidates, kept, table, head=head)}

    return [Stage("decode", decode), Stage("nms", suppress)]
