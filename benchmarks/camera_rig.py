"""Live H.264 cameras on loopback, made from the sample videos, as HTTP-FLV."""

import asyncio
import contextlib
import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import av

RATE = 30
LOOP_FRAMES = 60
"""Each camera repeats this many frames, the first of them a keyframe."""
SCENES = (  # Objects are in view from these frames on.
    *(("one-by-one-person-detection.mp4", first) for first in (60, 220, 480, 760)),
    *(("car-detection.mp4", first) for first in (60, 180)),
    *(("bottle-detection.mp4", first) for first in (0, 600)),
)
SIZES = {1080: (1920, 1080, 4_000_000), 720: (1280, 720, 2_000_000), 360: (640, 360, 700_000)}
"""Width, height and bits a second."""
MOST_CAMERAS = 4096


class Cameras(NamedTuple):
    url: str
    """`URL/N` is camera N."""
    started_at: Sequence[float]
    """When each camera's first frame was due on its latest connection, by `time.monotonic`."""


def shown_by(camera: int, frame: int) -> tuple[int, int]:
    """Return the clip and its frame. The first pass is cut short, so that keyframes do not coincide."""
    first_pass = 1 + camera * 37 % LOOP_FRAMES
    return camera % len(SCENES), frame if frame < first_pass else (frame - first_pass) % LOOP_FRAMES


def write_clips(videos: Path, lines: int, folder: Path) -> list[Path]:
    """Return a file of one loop for each scene. Those that are in the folder already are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{Path(name).stem}-{first}-{lines}p.mp4" for name, first in SCENES]
    with ThreadPoolExecutor(len(SCENES)) as pool:
        list(pool.map(lambda path, scene: _encode(videos / scene[0], scene[1], lines, path), paths, SCENES))
    return paths


def repeated(clip: Path, frames: int, target: Any, **options: Any) -> Iterator[None]:
    """Write the clip over and over, pausing after each frame."""
    with av.open(str(clip)) as source, av.open(target, "w", **options) as written:
        stream = written.add_stream_from_template(source.streams.video[0])
        loop = [packet for packet in source.demux(video=0) if packet.size]
        for number, original in zip(range(frames), itertools.cycle(loop)):
            packet = av.Packet(bytes(original))
            packet.stream, packet.is_keyframe = stream, original.is_keyframe
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, RATE)
            written.mux(packet)
            yield


@contextlib.contextmanager
def cameras(clips: Sequence[Path]) -> Iterator[Cameras]:
    """They run in a process of their own."""
    context = multiprocessing.get_context("spawn")
    (ours, theirs), started_at = context.Pipe(), context.RawArray("d", MOST_CAMERAS)
    process = context.Process(target=_run, args=(clips, started_at, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Cameras(f"http://127.0.0.1:{ours.recv()}", started_at)
    finally:
        process.terminate()
        process.join()


def _encode(video: Path, first: int, lines: int, path: Path) -> None:
    if path.exists():
        return
    options = {"preset": "veryfast", "x264-params": "bframes=0:scenecut=0"}
    with av.open(str(video)) as source, av.open(str(part := path.with_suffix(".part")), "w", "mp4") as clip:
        stream = clip.add_stream("libx264", RATE, options)
        stream.width, stream.height, stream.bit_rate = SIZES[lines]
        stream.thread_type = "AUTO"
        for number, frame in enumerate(itertools.islice(source.decode(video=0), first, first + LOOP_FRAMES)):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), 0
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode(None))
    part.rename(path)


def _as_flv(clip: Path) -> tuple[bytes, list[bytes]]:
    """Return the stream's header, and a tag for each frame."""
    written: list[bytes] = []
    chunks, options = [], {"flush_packets": "1", "flvflags": "no_duration_filesize"}
    for _ in repeated(
        clip, 2 * LOOP_FRAMES, SimpleNamespace(write=written.append), format="flv", options=options
    ):
        chunks.append(b"".join(written))
        written.clear()
    return chunks[0][: -len(chunks[LOOP_FRAMES])], chunks[LOOP_FRAMES:]


def _run(clips: Sequence[Path], started_at: Any, parent: Connection) -> None:
    feeds = [_as_flv(clip) for clip in clips]

    async def play(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        camera = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
        header, tags = feeds[camera % len(feeds)]
        start = started_at[camera] = time.monotonic() + random.random() / RATE
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: video/x-flv\r\n\r\n" + header)
        for frame in itertools.count():
            await asyncio.sleep(start + frame / RATE - time.monotonic())
            if writer.is_closing():
                return
            tag, milliseconds = tags[shown_by(camera, frame)[1]], frame * 1000 // RATE
            writer.write(b"".join([tag[:4], milliseconds.to_bytes(3, "big"), tag[7:]]))

    async def listen() -> None:
        server = await asyncio.start_server(play, "127.0.0.1", 0, backlog=1024)
        parent.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(listen())
