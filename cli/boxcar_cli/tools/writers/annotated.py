"""Results drawn on their frames, as pictures and as video."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from boxcar.sources.stream import Result, SourceStats
from boxcar_cli.tools.writers.records import Write

if TYPE_CHECKING:
    from boxcar_cli.tools.writers.video_file import VideoFile


@contextlib.contextmanager
def annotated_files(paths: Mapping[str, Path], stats: Mapping[str, SourceStats]) -> Iterator[Write]:
    """A video is closed soon after its source's last frame, so only a few encoders are open at once."""
    videos: dict[str, VideoFile] = {}

    def write(result: Result) -> None:
        path, pixels = paths[result.source], result.detections.draw(result.image)
        if path.suffix != ".mp4":
            Image.fromarray(pixels).save(path, quality=92, compress_level=3)
            return
        if result.source not in videos:
            from boxcar_cli.tools.writers import video_file

            frame_rate = stats[result.source].frame_rate
            videos[result.source] = video_file.VideoFile(path, pixels.shape[:2], frame_rate)
        videos[result.source].add(pixels, result.time_s)
        for name in [name for name in videos if stats[name].finished and stats[name].state == "ended"]:
            videos.pop(name).close()

    try:
        yield write
    finally:
        with contextlib.ExitStack() as closing:
            for video in videos.values():
                closing.callback(video.close)
