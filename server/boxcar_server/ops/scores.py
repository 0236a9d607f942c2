"""The score filter: which rows and classes of a head are candidates."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.encodings import Activation
from boxcar_server.ops import cuda
from boxcar_server.ops.head import Head
from boxcar_server.ops.keys import Keys, make_keys
from boxcar_server.ops.table import Flag, frames_of, thresholds_of

_THREADS = 128


def filter_scores(head: Head, table: Array, *, class_count: int) -> Keys:
    """Key every score above its class's threshold, in no order, with index row * class_count + class.

    Without MULTI_LABEL only a row's best class counts, and the row is dropped if that class is not
    wanted. There is room for every score, so nothing is lost here. NaN is never kept.
    """
    frames, rows, columns = head.scores.shape
    if on_host(table):
        return _twin(head, table, class_count)
    keys = Keys(cupy().empty((frames, rows * columns), np.uint64), cupy().zeros(frames, np.int32))
    lanes = 8 if columns >= 8 and head.scores.strides[2] < head.scores.strides[1] else 1
    cuda.launch(
        "scores.filter_scores",
        (cuda.blocks(rows * lanes, _THREADS), frames),
        _THREADS,
        *map(cuda.view, (head.scores, head.objectness, head.class_ids)),
        *(head.row_counts, cuda.table_of(table), rows, columns, class_count),
        *(get_args(Activation).index(head.activation), head.background, lanes, *keys),
    )
    return keys


def _twin(head: Head, table: NDArray[np.int32], class_count: int) -> Keys:
    frames, rows, columns = head.scores.shape
    keys = Keys(np.zeros((frames, rows * columns), np.uint64), np.zeros(frames, np.int32))
    for image, frame in enumerate(frames_of(table)):
        if frame["max_detections"] == 0:
            continue
        raw = head.scores[image].astype(np.float32)
        scores = _activate(raw, head.activation)
        if head.objectness is not None:
            scores = scores * head.objectness[image].astype(np.float32)
        thresholds = thresholds_of(table[image])
        kept = scores > thresholds.min()
        kept[:, np.arange(columns) == head.background] = False
        if head.row_counts is not None:
            kept[head.row_counts[image] :] = False
        row, column = np.nonzero(kept)
        if not frame["flags"] & Flag.MULTI_LABEL:
            rivals = np.where(np.isnan(raw) | (np.arange(columns) == head.background), -np.inf, raw)
            best = rivals.argmax(axis=1)[row] == column
            row, column = row[best], column[best]
        named = column if head.class_ids is None else np.trunc(head.class_ids[image, row, 0])
        wanted = np.isin(named, np.arange(class_count))
        wanted[wanted] = scores[row, column][wanted] > thresholds[named[wanted].astype(int)]
        found = make_keys(scores[row, column][wanted], row[wanted] * class_count + named[wanted].astype(int))
        keys.values[image, : len(found)], keys.counts[image] = found, len(found)
    return keys


def _activate(raw: NDArray[np.float32], activation: Activation) -> Array:
    """In double precision, so that kernel and twin round to the same FP32 numbers."""
    if activation == "none":
        return raw
    wide = raw.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if activation == "sigmoid":
            return (1 / (1 + np.exp(-wide))).astype(np.float32)
        powers = np.exp(wide - wide.max(axis=1, keepdims=True))
        return (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)
