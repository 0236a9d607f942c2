"""Rotated NMS beside the method of Ultralytics' predictor, in PyTorch, in the same run.

    python benchmarks/rotated_nms.py --json rotated.json

The head is seeded and synthetic, in the shape of an OBB model's at 1024 pixels with 15 classes: about ten
rows fire for each object. Both sides are timed on the host's clock, from that head on the GPU until the
GPU has finished.
"""

import argparse
import functools
from pathlib import Path

import cupy
import numpy as np
import torch
import torch_peers
from report import Report, Row

from boxcar.contract.geometry import Canvas
from boxcar_cli.tools.bench import local
from boxcar_server.arrays import Array
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.collect import collect
from boxcar_server.ops.head import Head
from boxcar_server.ops.rotated_nms import rotated_nms
from boxcar_server.ops.scores import filter_scores
from boxcar_server.ops.table import rules_row, table_for
from boxcar_server.ops.top_k import top_k
from boxcar_server.runtime.graphs import capture
from boxcar_server.stages.stage import FOUND, Tensors

BATCH, SIDE, ROWS, CLASSES = 8, 1024, 21504, 15
SCORE, IOU, MOST, ROWS_AN_OBJECT = 0.25, 0.7, 300, 10
median_ms = functools.partial(local.median_ms, seconds=0.3)


def make_head(objects: int) -> Array:
    """Return (B, 4 + classes + 1, A), as Ultralytics exports it."""
    rng, count = np.random.default_rng(0), objects * ROWS_AN_OBJECT
    head = np.zeros((BATCH, ROWS, 4 + CLASSES + 1), np.float32)
    for rows in head:
        shapes = rng.uniform([0, 0, 20, 8, -np.pi / 4], [SIDE, SIDE, 120, 40, 3 * np.pi / 4], (objects, 5))
        boxes = shapes.repeat(ROWS_AN_OBJECT, axis=0) + rng.normal(0, [1, 1, 1, 1, 0.03], (count, 5))
        fired = rng.choice(ROWS, count, replace=False)
        classes = rng.integers(CLASSES, size=objects).repeat(ROWS_AN_OBJECT)
        rows[fired, :4], rows[fired, -1] = boxes[:, :4], boxes[:, 4]
        rows[fired, 4 + classes] = rng.uniform(0.3, 0.95, count)
    return head.transpose(0, 2, 1).copy()


def post_process(head_bca: Array, table: Array) -> Tensors:
    rows = head_bca.transpose(0, 2, 1)
    head = Head(rows[..., :4], rows[..., 4:-1], angles=rows[..., -1:])
    best = top_k(filter_scores(head, table, class_count=CLASSES), k=32768)
    candidates = decode_boxes(head, best, table, class_count=CLASSES)
    kept = rotated_nms(candidates, head.angles, table, room=MOST)
    return {FOUND: collect(candidates, kept, table, head=head)}


def make_table() -> Array:
    wanted = np.ones(CLASSES, bool)
    row = rules_row(wanted=wanted, score_threshold=SCORE, iou_threshold=IOU, max_detections=MOST)
    return table_for([(SIDE, SIDE)] * BATCH, row, Canvas(SIDE, SIDE))


def compare(objects: int) -> Row:
    head, table = cupy.asarray(make_head(objects)), cupy.asarray(make_table())
    graph, outputs = capture(lambda: post_process(head, table))
    stream = cupy.cuda.get_current_stream()
    ours_ms = median_ms(lambda: (graph.launch(stream), stream.synchronize()))
    peer = functools.partial(torch_peers.rotated_per_image, torch.from_dlpack(head), SCORE, IOU, MOST)
    found = outputs[FOUND]
    ours = [rows[:count].tolist() for rows, count in zip(found.rows.get(), found.counts.get(), strict=True)]
    differing = sum(len(set(rows) ^ set(theirs.tolist())) for rows, theirs in zip(ours, peer(), strict=True))
    details = {"boxes kept": sum(map(len, ours)), "kept by one side only": differing}
    if differing > 0.01 * details["boxes kept"]:  # The peer's shift by class costs its centres some bits.
        raise RuntimeError(f"the two sides disagree: {details}")
    what = f"Decode + rotated NMS, batch {BATCH}, {objects * ROWS_AN_OBJECT:,} candidates a frame"
    peer_ms = median_ms(lambda: (peer(), torch.cuda.synchronize()))
    return Row(what, "synthetic", "per-image PyTorch", ours_ms, peer_ms, at_least=20, details=details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE")
    report = Report(parser.parse_args().json)
    with cupy.cuda.Stream(non_blocking=True):
        for objects in (10, 100, 500):
            with report.attempt(f"{objects} objects"):
                report.add(compare(objects))
    report.exit()


if __name__ == "__main__":
    main()
