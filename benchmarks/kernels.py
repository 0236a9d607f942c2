"""Our post-processing kernels on real heads, beside PyTorch and torchvision in the same run.

    python benchmarks/kernels.py --json kernels.json

Both sides are timed on the host's clock, from a head on the GPU until the GPU has finished. The share
of the engine's time is by CUDA events.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
import torch_peers
from in_engine_nms import KINDS, engine_with_nms
from report import DATA, MODELS, Report, Row

from boxcar import BoxcarError
from boxcar.contract.images import decode_image
from boxcar_build import build
from boxcar_build.repository.folders import network_folder
from boxcar_cli.tools.bench import local
from boxcar_server.arrays import Array
from boxcar_server.detector import Detector
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.head import Head
from boxcar_server.ops.keys import Keys, make_keys
from boxcar_server.ops.nms import nms
from boxcar_server.ops.table import frames_of
from boxcar_server.ops.top_k import top_k
from boxcar_server.runtime.graphs import capture
from boxcar_server.runtime.timing import graph_seconds
from boxcar_server.stages.stage import CANDIDATES, FOUND, TABLE, run_stages

BATCH, IOU = 8, 0.45
SPEED_UPS = {0.25: 30, 0.001: 15}
PER_LEVEL = ("picodet-s-raw", "nanodet-m-320", "scrfd-500m", "yunet-n-640")
median_ms = functools.partial(local.median_ms, seconds=0.15)


def replayed_ms(enqueue: Callable[[], Any]) -> tuple[float, Any]:
    graph, outputs = capture(enqueue)
    stream = cupy.cuda.get_current_stream()
    return median_ms(lambda: (graph.launch(stream), stream.synchronize())), outputs


def agree(ours: int, theirs: int) -> dict[str, Any]:
    """A peer that does another job is no peer. Its FP16 corners move a few boxes across the threshold."""
    if abs(ours - theirs) > 0.03 * ours + 1:
        raise RuntimeError(f"we keep {ours} boxes and the peer keeps {theirs}")
    return {"boxes kept": ours, "by the peer": theirs}


def post_processing(
    report: Report, model: str, detector: Detector, frames: Sequence[Array], score: float
) -> None:
    rules = {"score_threshold": score, "iou_threshold": IOU}
    stage_ms = {name: seconds * 1000 for name, seconds in detector.stage_times(frames, rules).items()}
    tensors, stages = detector.trace(frames, rules), detector.slot.stages[2:]
    head, prototypes = (
        torch.from_dlpack(tensors[n]) if n in tensors else None for n in ("rows", "prototypes")
    )
    what = f"Decode + NMS{'' if prototypes is None else ' + masks'}, batch {BATCH}, score {score}"

    def peer() -> list[tuple[torch.Tensor, torch.Tensor | None]]:
        return torch_peers.per_image(
            head, prototypes, classes=len(detector.info.labels), score=score, iou=IOU
        )

    ours_ms, outputs = replayed_ms(lambda: run_stages(stages, tensors))
    details = agree(int(outputs[FOUND].counts.get().sum()), sum(len(rows) for rows, _ in peer()))
    details |= {"candidates": tensors[CANDIDATES].counts.get().tolist(), "stage_ms": stage_ms}
    against, target = "per-image PyTorch and torchvision", SPEED_UPS[score]
    report.add(Row(what, model, against, ours_ms, median_ms(peer), at_least=target, details=details))
    if score == 0.25:
        gpu_ms = graph_seconds(lambda: run_stages(stages, tensors))[0] * 1000
        report.add(Row(what, model, "the engine", gpu_ms, stage_ms["backbone"], at_most=0.1))
    candidates = [array.get() for array in tensors[CANDIDATES]]
    report.add(nms_alone(f"score {score}", model, *candidates[:3], candidates[4], tensors[TABLE].get()))


def per_level(model: str, detector: Detector, frames: Sequence[Array]) -> Row:
    """These engines are so small that the target is a tenth of their time or 0.06 ms, whichever is more."""
    stage_ms = {name: seconds * 1000 for name, seconds in detector.stage_times(frames).items()}
    tensors, engine_ms = detector.trace(frames), stage_ms["backbone"]
    ours_ms = graph_seconds(lambda: run_stages(detector.slot.stages[2:], tensors))[0] * 1000
    details = {"candidates": tensors[CANDIDATES].counts.get().tolist(), "stage_ms": stage_ms}
    what, target = f"Decode + NMS, batch {BATCH}, score 0.25", max(0.1, round(0.06 / engine_ms, 3))
    return Row(what, model, "the engine", ours_ms, engine_ms, at_most=target, details=details)


def nms_alone(
    what: str, model: str, boxes: Array, scores: Array, classes: Array, counts: Array, table: Array
) -> Row:
    """Both sides sort the candidates, which come shuffled, and keep every survivor."""
    room, class_count = int(counts.max()), 80
    present = np.arange(room) < counts[:, None]
    boxes, scores, classes = boxes[:, :room], scores[:, :room], classes[:, :room]
    keys, rng = make_keys(scores, np.arange(room) * class_count + classes), np.random.default_rng(0)
    for row, count in zip(keys, counts, strict=True):
        rng.shuffle(row[:count])
    fields = frames_of(table)
    fields["max_detections"] = room
    table[:, : fields.itemsize // 4] = fields.view(np.int32).reshape(len(table), -1)
    head, rows = Head(cupy.asarray(boxes, order="C"), None, "xyxy"), cupy.asarray(table)
    unsorted = Keys(cupy.asarray(keys), cupy.asarray(counts))
    ours_ms, kept = replayed_ms(
        lambda: nms(
            decode_boxes(head, top_k(unsorted, k=room), rows, class_count=class_count), rows, room=room
        )
    )
    groups, order = np.arange(len(counts))[:, None] * class_count + classes, rng.permutation(counts.sum())
    flat = [torch.as_tensor(array[present][order]).cuda() for array in (boxes, scores, groups)]
    details = agree(int(kept.counts.get().sum()), len(torch_peers.one_batched_nms(*flat, IOU)))
    peer_ms = median_ms(lambda: torch_peers.one_batched_nms(*flat, IOU))
    measure, against = f"NMS alone, {counts.sum():,} candidates, {what}", "one torchvision batched_nms call"
    return Row(measure, model, against, ours_ms, peer_ms, at_least=3, details=details)


def crowd(table: Array, count: int = 5000) -> Row:
    """One class of small boxes, most of which survive."""
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 630, (BATCH, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(6, 12, corners.shape)], axis=2).astype(np.float32)
    scores, classes = rng.random((BATCH, count), np.float32), np.zeros((BATCH, count), np.int32)
    return nms_alone("a crowd", "synthetic", boxes, scores, classes, np.full(BATCH, count, np.int32), table)


def in_engine(
    report: Report, model: str, detector: Detector, frames: Sequence[Array], graph_file: Path
) -> None:
    for kind in KINDS:
        for score in SPEED_UPS:
            tensors = detector.trace(frames, {"score_threshold": score, "iou_threshold": IOU})
            try:
                peer = engine_with_nms(kind, graph_file, tensors["pixels"], score=score, iou=IOU)
            except BoxcarError as error:
                report.note(f"no engine with {kind}", str(error))
                break
            ours_ms, _ = replayed_ms(lambda tensors=tensors: run_stages(detector.slot.stages[1:], tensors))
            what = f"Engine + NMS, batch {BATCH}, score {score}"
            report.add(Row(what, model, f"an engine with {kind}", ours_ms, median_ms(peer)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--models", nargs="+", choices=MODELS + PER_LEVEL, default=MODELS + PER_LEVEL)
    arguments = parser.parse_args()
    report = Report(arguments.json)
    frames = [
        decode_image(path.read_bytes()) for path in sorted((DATA / "coco" / "images").iterdir())[:BATCH]
    ]
    for model in arguments.models:
        with report.attempt(model), tempfile.TemporaryDirectory() as folder:
            spec = build(DATA / "models" / f"{model}.onnx", folder, topology="fused", device="gpu")
            networks = network_folder(Path(folder), spec)
            detector = Detector(spec, networks)
            with detector.slot.stream:
                if model in PER_LEVEL:
                    report.add(per_level(model, detector, frames))
                    continue
                for score in SPEED_UPS:
                    with report.attempt(f"{model}, score {score}"):
                        post_processing(report, model, detector, frames, score)
                if model == MODELS[0]:
                    report.add(crowd(detector.trace(frames)[TABLE].get()))
                    in_engine(report, model, detector, frames, networks / "backbone.onnx")
    report.exit()


if __name__ == "__main__":
    main()
