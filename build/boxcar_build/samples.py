"""A few frames that stand for a user's pictures and videos."""

import importlib.resources
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxcar import InvalidInputError
from boxcar.contract.pictures import pixels_of
from boxcar.sources.finding import find_sources
from boxcar_server.spec import Spec

T = TypeVar("T")

BUILT_IN = ("astronaut.png", "motorcycle_left.png", "coffee.png", "chelsea.png", "camera.png", "rocket.jpg")
"""Those with the most objects come first."""
TRIAL_PHOTOS = 32
"""The most that the pre-processing is tried on."""


class Sample(NamedTuple):
    name: str
    pixels: NDArray[np.uint8]


class MediaFile(NamedTuple):
    path: Path
    is_video: bool


def stock_photo(name: str) -> str:
    """One that comes inside scikit-image's wheel."""
    return str(importlib.resources.files("skimage") / "data" / name)


def stock_photos() -> list[str]:
    """For a user who names none."""
    return [stock_photo(name) for name in ("rocket.jpg", "astronaut.png", "coffee.png", "chelsea.png")]


def sample_sources(spec: Spec) -> list[str]:
    """The user's own pictures and videos, if the spec names any."""
    return list(spec.sample) or ([spec.calibrate] if spec.calibrate else [])


def photos_for(spec: Spec, *, most: int) -> list[Sample]:
    """Up to `most` real photos: the user's own, or the built-in ones. The same on every call."""
    if sources := sample_sources(spec):
        return list(read_samples(choose_files(sources, most=most), most=most))[:most]
    return [Sample(name, pixels_of(stock_photo(name))) for name in BUILT_IN[:most]]


def photos_key(spec: Spec, *, most: int) -> list[object]:
    """For a cache key: changes when `photos_for` would, and reads no file."""
    if not (sources := sample_sources(spec)):
        return list(BUILT_IN[:most])
    files = ((file.path, file.path.stat()) for file in choose_files(sources, most=most))
    return [[str(path), status.st_size, status.st_mtime_ns] for path, status in files]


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
                from boxcar_build.video_samples import video_samples  # FFmpeg is slow to load

                for place, pixels in video_samples(path, (most - len(files)) // videos + 1):
                    yield Sample(f"{path}, {place}", pixels)
            else:
                yield Sample(str(path), pixels_of(path))
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {error}") from error


def _spread(items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]
