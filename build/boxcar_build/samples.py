"""A few frames that stand for a user's pictures and videos."""

import contextlib
import importlib.resources
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxcar import InvalidInputError
from boxcar._pictures import pixels_of
from boxcar._stream.sources import find_sources

T = TypeVar("T")


class Sample(NamedTuple):
    name: str
    pixels: NDArray[np.uint8]


class MediaFile(NamedTuple):
    path: Path
    is_video: bool


def stock_photos() -> list[str]:
    """For a user who names none: photos that come with scikit-image."""
    names = ("rocket.jpg", "astronaut.png", "coffee.png", "chelsea.png")
    return [str(importlib.resources.files("skimage") / "data" / name) for name in names]


def choose_files(sources: Sequence[str], *, most: int) -> list[MediaFile]:
    """Pictures and videos on disk, evenly spread over all that the sources name."""
    files = []
    for source in find_sources(list(sources)):
        if source.kind == "broken":
            raise InvalidInputError(f"{source.name}: {source.target}")
        if not isinstance(source.target, Path):
            raise InvalidInputError(f"{source.name} is not a file: save some of it as pictures or a video")
        files.append(MediaFile(source.target, source.kind == "video"))
    return _spread(files, most)


def read_samples(files: Sequence[MediaFile], *, most: int) -> Iterator[Sample]:
    """Every picture, and frames from all through the videos to make up the number."""
    videos = sum(file.is_video for file in files)
    for path, is_video in files:
        try:
            if is_video:
                yield from _video_frames(path, (most - len(files)) // videos + 1)
            else:
                yield Sample(str(path), pixels_of(path))
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {error}") from error


def _spread(items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]


def _video_frames(path: Path, most: int) -> Iterator[Sample]:
    import av

    from boxcar._stream.video import Video

    try:
        with contextlib.closing(Video(path, on_skip=lambda: None)) as video:
            total = video.total_frames or sum(1 for _ in video)
        if not total:
            raise InvalidInputError("the video has no frame that can be decoded")
        step = math.ceil(total / most)
        with contextlib.closing(Video(path, on_skip=lambda: None)) as video:
            frames = itertools.islice(enumerate(video), step // 2, None, step)
            for index, (_, pixels) in itertools.islice(frames, most):
                yield Sample(f"{path}, frame {index}", pixels)
    except av.FFmpegError as error:
        raise InvalidInputError(f"not a picture or a video that can be read ({error.strerror})") from error
