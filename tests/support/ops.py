"""Running one operator on either device, from NumPy arrays to NumPy arrays."""

import dataclasses

import numpy as np

from boxcar.contract.geometry import Canvas
from boxcar_server.arrays import cupy
from boxcar_server.ops.boxes import Candidates
from boxcar_server.ops.head import Head
from boxcar_server.ops.table import rules_row, table_for


def moved(value, move):
    if isinstance(value, Head):
        return Head(**{f.name: moved(getattr(value, f.name), move) for f in dataclasses.fields(value)})
    if isinstance(value, tuple | list):
        items = [moved(item, move) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return move(value) if hasattr(value, "strides") else value


def upload(array):
    """With the axes in the same order in memory, so that a transposed view stays one."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    return cupy().asarray(np.ascontiguousarray(array.transpose(order))).transpose(*np.argsort(order).tolist())


def on_cpu(operator, *args, **options):
    return operator(*args, **options)


def on_gpu(operator, *args, **options):
    options = {name: moved(value, upload) for name, value in options.items()}
    return moved(operator(*moved(args, upload), **options), cupy().asnumpy)


def make_table(
    frames=1, *, score=0.25, iou=0.45, most=300, wanted=(True,), size=(640, 640), canvas=None, **more
):
    row = rules_row(
        score_threshold=score, iou_threshold=iou, max_detections=most, wanted=np.array(wanted), **more
    )
    return table_for([size] * frames, row, canvas or Canvas(640, 640))


def make_candidates(*frames):
    """Each frame is (boxes, classes), best first."""
    room = max(1, *(len(boxes) for boxes, _ in frames))
    made = Candidates(
        np.zeros((len(frames), room, 4), np.float32),
        np.tile(np.linspace(1, 0.1, room, dtype=np.float32), (len(frames), 1)),
        np.zeros((len(frames), room), np.int32),
        np.tile(np.arange(room, dtype=np.int32), (len(frames), 1)),
        np.array([len(boxes) for boxes, _ in frames], np.int32),
    )
    for image, (boxes, classes) in enumerate(frames):
        made.boxes_xyxy[image, : len(boxes)] = np.reshape(boxes, (-1, 4))
        made.classes[image, : len(boxes)] = classes
    return made


def random_boxes(rng, count, *, extent=640, largest=200):
    corner = rng.uniform(0, extent, (count, 2))
    return np.hstack([corner, corner + rng.uniform(1, largest, (count, 2))]).astype(np.float32)
