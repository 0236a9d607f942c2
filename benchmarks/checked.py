"""A client for timed loads that checks every answer against the same detector run in process."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from boxcar import BoxcarError, Client, Detections
from boxcar_cli.tools.bench.load import Send

Expected = Mapping[bytes, tuple[int, np.ndarray]]
"""By `key_of` a frame: how many objects it has, and the box and score of its best."""


def key_of(frame: Any) -> bytes:
    return frame[-64:] if isinstance(frame, bytes) else frame[len(frame) // 2, ::16].tobytes()


def expected_of(frames: Sequence[Any], found: Sequence[Detections]) -> Expected:
    pairs = zip(frames, found, strict=True)
    return {key_of(frame): (len(each), _rows(each)[:1]) for frame, each in pairs}


def _rows(found: Detections) -> np.ndarray:
    """In units of what FP16, the batch size and the JPEG decoder may change: 3% of the frame, and 0.1."""
    return np.column_stack([found.boxes_xyxy / (0.03 * max(found.size_hw)), found.scores / 0.1])


@contextlib.contextmanager
def checked_client(url: str, expected: Expected, **client_options: Any) -> Iterator[Send]:
    """Each answer is checked in full when it differs from the last that its frame got."""
    passed: set[tuple[bytes, bytes]] = set()

    def send(frames: list[Any]) -> None:
        for frame, found in zip(frames, client.detect_batch(frames), strict=True):
            seen = key_of(frame), found.boxes_xyxy.tobytes()
            if seen not in passed:
                _check(found, *expected[seen[0]])
                passed.add(seen)

    with Client(url, **client_options) as client:
        yield send


def _check(found: Detections, count: int, best: np.ndarray) -> None:
    is_sure = best.size and best[0, 4] > 4  # A score near the threshold may fall on either side of it.
    has_best = not is_sure or (np.abs(_rows(found) - best).max(axis=1) < 1).any()
    if not has_best or abs(len(found) - count) > 2 + count // 4:
        raise BoxcarError(f"a timed answer is wrong: {found}, where {count} objects were expected")
