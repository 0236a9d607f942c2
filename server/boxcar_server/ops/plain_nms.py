"""NMS on bare boxes and scores, through the operators that a served detector runs."""

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.ops import cuda
from boxcar_server.ops.boxes import decode_boxes
from boxcar_server.ops.head import Head
from boxcar_server.ops.nms import Kept, nms
from boxcar_server.ops.scores import filter_scores
from boxcar_server.ops.table import rules_row
from boxcar_server.ops.top_k import top_k

_THREADS = 256


def plain_nms(
    boxes_xyxy: Array,
    scores: Array,
    class_ids: Array | None,
    *,
    score_threshold: float,
    iou_threshold: float,
    room: int,
) -> Kept:
    """Return indices into the caller's rows. `class_ids` must be contiguous int32."""
    (frames, rows), xp = scores.shape, np if on_host(scores) else cupy()
    if not scores.size:
        return Kept(xp.full((frames, room), -1, np.int32), xp.zeros(frames, np.int32))
    row = rules_row(
        wanted=np.ones(1, bool),
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=room,
    )
    table = row[None].repeat(frames, axis=0) if xp is np else _table_on_gpu(row, frames)
    head = Head(boxes_xyxy, scores[..., None], "xyxy")
    found = decode_boxes(head, top_k(filter_scores(head, table, class_count=1), k=rows), table, class_count=1)
    if class_ids is not None:
        found = found._replace(classes=_look_up(class_ids, found.rows, found.classes, found.counts))
    kept = nms(found, table, room=room)
    return Kept(_look_up(found.rows, kept.indices, kept.indices, kept.counts), kept.counts)


def _table_on_gpu(row: NDArray[np.int32], frames: int) -> Array:
    """The row goes as a kernel's argument, because a graph could not capture its copy from the host."""
    table = cupy().empty((frames, len(row)), np.int32)
    cuda.launch("plain_nms.fill_table", (frames,), 1, cuda.struct("i4", row), table)
    return table


def _look_up(values: Array, indices: Array, marks: Array, counts: Array) -> Array:
    """Return each frame's values at its indices, and -1 past its count and where the mark is negative."""
    frames, length = indices.shape
    if on_host(values):
        real = (np.arange(length) < counts[:, None]) & (marks >= 0)
        return np.where(real, np.take_along_axis(values, indices * real, axis=1), np.int32(-1))
    found = cupy().empty((frames, length), np.int32)
    arguments = (values, values.shape[1], indices, marks, counts, length, found)
    cuda.launch("plain_nms.look_up", (cuda.blocks(length, _THREADS), frames), _THREADS, *arguments)
    return found
