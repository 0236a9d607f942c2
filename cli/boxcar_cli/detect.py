"""`boxcar detect`: pictures, videos and cameras in; JSON and annotated files out."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from boxcar import InvalidInputError, Result, Stream
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.results.detections import tally
from boxcar.sources.finding import Source, find_sources
from boxcar_cli._dashboard import Dashboard, showing
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect
from boxcar_cli.tools.writers.annotated import annotated_files
from boxcar_cli.tools.writers.paths import Outputs, input_files
from boxcar_cli.tools.writers.records import Write, coco_results, image_ids_of, json_lines

SLOW_BATCH_S = 600
"""A large model on a CPU may take minutes over the batches that are queued."""
SOURCES_HELP = "Pictures, videos, folders, quoted globs, RTSP or HTTP URLs, webcam numbers, or a .txt list."


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCES_HELP)],
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[float | None, typer.Option(min=0, max=1, help="Keep scores above this.")] = None,
    iou: Annotated[float | None, typer.Option(min=0, max=1, help="Suppress overlaps above this.")] = None,
    max_detections: Annotated[int | None, typer.Option(min=1, help="The most objects in a frame.")] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Labels or ids to keep. Repeatable.")
    ] = None,
    json: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="A JSON line a frame; - is stdout.")
    ] = None,
    coco_json: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="COCO results.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Annotated pictures and videos.")
    ] = None,
) -> None:
    """Find objects in pictures, videos and live cameras."""
    found = _usable(find_sources(sources))
    outputs = Outputs(input_files(model, sources, found))
    outputs.claim(json, coco_json)
    if save:
        save.mkdir(parents=True, exist_ok=True)
    pictures = [source.name for source in found if source.kind == "picture"]
    videos = [source.name for source in found if source.kind != "picture"]

    patience = {"timeout_s": SLOW_BATCH_S} if model else {}
    with connect(model, url, name, **patience) as client, contextlib.ExitStack() as stack:
        stream = client.stream(
            found,
            score=score,
            iou=iou,
            max_detections=max_detections,
            classes=list(filter(None, map(str.strip, ",".join(classes).split(",")))) if classes else None,
            masks=bool(json or coco_json or save),
        )
        stack.enter_context(stream)
        writers = []
        if json:
            writers.append(json_lines(json))
        if coco_json:
            writers.append(coco_results(coco_json, client.info.labels, image_ids_of(pictures)))
        if save:
            writers.append(annotated_files(outputs.annotated(found, save), stream.stats))
        _run(stream, writers or [contextlib.nullcontext(_print)], Dashboard(stream.stats, videos))


def _usable(sources: list[Source]) -> list[Source]:
    """No server is started for the sake of a mistyped path."""
    if all(source.kind == "broken" for source in sources):
        raise InvalidInputError("; ".join(f"{source.name}: {source.target}" for source in sources))
    return sources


def _print(result: Result) -> None:
    found = tally(Counter(result.detections.labels))
    print(f"{typer.format_filename(result.source)} frame {result.frame}: {found}")


def _run(stream: Stream, writers: Sequence[AbstractContextManager[Write]], dashboard: Dashboard) -> None:
    """Files are written on a thread of their own, where Ctrl-C cannot cut a line or a frame in half."""
    started = time.monotonic()
    try:
        with showing(dashboard), ThreadPoolExecutor(1) as pool, stream:
            pool.submit(_write_all, stream, writers).result()
    finally:
        frames = sum(stats.frames for stats in stream.stats.values())
        dropped = sum(stats.dropped for stats in stream.stats.values())
        summary = f"{frames} frame{'s' * (frames != 1)} in {time.monotonic() - started:.1f} s"
        print(summary + f", {dropped} dropped" * bool(dropped), file=sys.stderr)


def _write_all(stream: Stream, writers: Sequence[AbstractContextManager[Write]]) -> None:
    """No file is opened before the first result, so a run that reads nothing spares an earlier one's."""
    with contextlib.ExitStack() as stack:
        writes: list[Write] = []
        for result in stream:
            writes = writes or [stack.enter_context(writer) for writer in writers]
            for write in writes:
                write(result)
