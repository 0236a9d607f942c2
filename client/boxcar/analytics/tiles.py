"""Large pictures as overlapping tiles and one pass over the whole, through the same scheduler."""

import contextlib
import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, cast

from boxcar.analytics.merging import merge
from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.geometry import Region
from boxcar.contract.images import decode_image
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections, remembered
from boxcar.transport.calls import Call
from boxcar.transport.frames import File, Pixels, as_frame, snapshot
from boxcar.transport.scheduler import CLOSED, Futures, Scheduler

USUAL_OVERLAP = 0.2
MOST_TILES = 4096
TILES_AHEAD = 64
"""The next picture is decoded while fewer than this are unanswered, which bounds the pixels held."""
THREADS = 4
"""They decode and merge for calls that do not wait."""


def windows_of(whole: Region, side: int, overlap: float) -> list[Region]:
    """The whole, and then its tiles, evenly spread. A picture that fits in one tile needs no others."""
    step = max(1, math.floor(side * (1 - overlap)))
    height, width = whole.size_hw
    rows, columns = (max(0, math.ceil((length - side) / step)) + 1 for length in (height, width))
    if rows * columns > MOST_TILES:
        raise InvalidInputError(
            f"{width}x{height} pixels make {rows * columns:,} tiles, and the limit is {MOST_TILES:,}; "
            "choose a larger tile or less overlap"
        )
    tops = [whole.y1 + row * (height - side) // max(1, rows - 1) for row in range(rows)]
    lefts = [whole.x1 + column * (width - side) // max(1, columns - 1) for column in range(columns)]
    tiles = [Region(x, y, min(x + side, whole.x2), min(y + side, whole.y2)) for y in tops for x in lefts]
    return [whole, *tiles] if len(tiles) > 1 else [whole]


class _Sent(NamedTuple):
    given: Any
    windows: list[Region]
    parts: Futures
    future: Future[Detections]


class Tiler:
    """The scheduler's `send` and `submit`, for calls with the option `tile`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._threads = ThreadPoolExecutor(THREADS, "boxcar-tiles")

    def send(self, frames: Sequence[Any], call: Call, regions: Sequence[Region | None] = ()) -> Futures:
        futures: Futures = [Future() for _ in frames]
        self._run(frames, call, regions, futures)
        return futures

    def submit(self, frames: Sequence[Any], call: Call, *, copy: bool) -> Futures:
        futures: Futures = [Future() for _ in frames]
        frames = list(map(snapshot, frames)) if copy else frames
        try:
            self._threads.submit(self._run, frames, call, (), futures)
        except RuntimeError:  # the pool takes no work once it is closing, or the main thread has ended
            self._run(frames, call, (), futures)
        return futures

    def decoded(self, frame: Any) -> Any:
        """A file's pixels, for a caller that keeps them. A bad frame stays as it is, for `send` to refuse."""
        with contextlib.suppress(InvalidInputError):
            if isinstance(file := as_frame(frame, 0), File):
                return _pixels(file, self._scheduler.info())
        return frame

    def close(self, *, finish_submitted: bool) -> None:
        self._threads.shutdown(wait=finish_submitted)

    def _run(
        self, frames: Sequence[Any], call: Call, regions: Sequence[Region | None], futures: Futures
    ) -> None:
        unanswered: deque[_Sent] = deque()
        for position, (given, future) in enumerate(zip(frames, futures, strict=True)):
            while sum(len(each.windows) for each in unanswered) >= TILES_AHEAD:
                self._finish(unanswered.popleft(), call)
            try:
                roi = regions[position] if regions else cast(Region | None, call.options.get("roi"))
                unanswered.append(_Sent(given, *self._start(given, position, roi, call), future))
            except Exception as error:
                _fail(future, call, error)
        while unanswered:
            self._finish(unanswered.popleft(), call)

    def _start(
        self, given: Any, position: int, roi: Region | None, call: Call
    ) -> tuple[list[Region], Futures]:
        if call.failure:
            raise BoxcarError(CLOSED)  # Its frames get the first failure, not this.
        frame = as_frame(given, position)
        pixels = _pixels(frame, self._scheduler.info(call)) if isinstance(frame, File) else frame
        height, width = pixels.shape[:2]
        overlap = call.options.get("overlap")
        windows = windows_of(
            roi.within(height, width) if roi else Region(0, 0, width, height),
            cast(int, call.options["tile"]),
            USUAL_OVERLAP if overlap is None else overlap,
        )
        return windows, self._scheduler.submit([pixels] * len(windows), call, windows, copy=False)

    def _finish(self, sent: _Sent, call: Call) -> None:
        try:
            parts = [part.result() for part in sent.parts]
            agnostic = call.options.get("class_agnostic")
            if agnostic is None:
                agnostic = bool(self._scheduler.info(call).defaults.get("class_agnostic"))
            found = merge(parts, sent.windows, class_agnostic=agnostic)[: call.options.get("max_detections")]
            sent.future.set_result(replace(found, _shown_on=remembered(sent.given)))
        except Exception as error:
            _fail(sent.future, call, error)


def _pixels(file: File, info: ModelInfo) -> Pixels:
    try:
        return decode_image(file.read(info.max_bytes), max_pixels=info.max_pixels)
    except InvalidInputError as error:
        raise InvalidInputError(f"{file.name}: {error}") from error


def _fail(future: Future[Detections], call: Call, error: Exception) -> None:
    if not (call.skips_bad_frames and isinstance(error, InvalidInputError)):
        call.failure = call.failure or error
    future.set_exception(call.failure or error)
