"""Results drawn on their frames, as pictures and as video."""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.sources.stream import Result, SourceStats
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.paths import AnnotatedPaths
from boxcar_cli.tools.writers.text import Write

if TYPE_CHECKING:
    from boxcar_cli.tools.writers.video_file import VideoFile


@contextlib.contextmanager
def annotated_files(
    outputs: Outputs,
    paths: AnnotatedPaths,
    stats: Mapping[str, SourceStats],
    draw: Callable[[Result], NDArray[np.uint8]],
) -> Iterator[Write]:
    """A video is closed soon after its source's last frame, so only a few encoders are open at once."""
    videos: dict[str, VideoFile] = {}

    def write(result: Result) -> None:
        path, pixels = paths.of(result.source, result.frame), draw(result)
        if path.suffix != ".mp4":
            file_format = Image.registered_extensions()[path.suffix.lower()]
            Image.fromarray(pixels).save(file := io.BytesIO(), file_format, quality=92, compress_level=3)
            outputs.write(path, file.getvalue())
            return
        if result.source not in videos:
            from boxcar_cli.tools.writers import video_file

            frame_rate = stats[result.source].frame_rate
            videos[result.source] = video_file.VideoFile(outputs, path, pixels.shape[:2], frame_rate)
        videos[result.source].add(pixels, result.time_s)
        for name in [name for name in videos if stats[name].finished and stats[name].state == "ended"]:
            videos.pop(name).close()

    try:
        yield write
    finally:
        with contextlib.ExitStack() as closing:
            for video in videos.values():
                closing.callback(video.close)
