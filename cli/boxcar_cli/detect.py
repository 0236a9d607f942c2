"""`boxcar detect`: pictures, videos and cameras in; records, counts and annotated files out."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from boxcar import InvalidInputError, Result, Stream
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.results.detections import tally
from boxcar.sources.finding import Source, find_sources
from boxcar.sources.pace import checked_fps
from boxcar.transport.option_text import parse_classes, parse_score
from boxcar.transport.replica import Transport
from boxcar_cli._dashboard import Dashboard, showing
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect
from boxcar_cli.tools.outputs import Outputs, OverwriteOption, input_files
from boxcar_cli.tools.writers.files import Files
from boxcar_cli.tools.writers.text import Write

SLOW_BATCH_S = 600
"""A large model on a CPU may take minutes over the batches that are queued."""
SOURCES_HELP = "Pictures, videos, folders, quoted globs, RTSP or HTTP URLs, webcam numbers, or a .txt list."
SCORE_HELP = "Keep scores above this. A class may have its own: 0.25,person=0.6."
TRANSPORTS = get_args(Transport)
_FIND, _READ, _WRITE = "What to find", "Reading", "Outputs"


def _option(text: str, metavar: str | None, panel: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **limits)


def _file(text: str) -> Any:
    return _option(text, "FILE", _WRITE, dir_okay=False)


def _folder(text: str) -> Any:
    return _option(text, "DIR", _WRITE, file_okay=False)


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCES_HELP)],
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[str | None, _option(SCORE_HELP, "S", _FIND)] = None,
    iou: Annotated[float | None, _option("Suppress overlaps above this.", "IOU", _FIND, min=0, max=1)] = None,
    max_detections: Annotated[int | None, _option("The most objects in a frame.", "N", _FIND, min=1)] = None,
    classes: Annotated[list[str] | None, _option("Labels or ids to keep. Repeatable.", "A,B", _FIND)] = None,
    class_agnostic: Annotated[
        bool, _option("Suppress overlaps between classes too.", None, _FIND, "--class-agnostic")
    ] = False,
    fps: Annotated[float | None, _option("Look at this many frames a second at most.", "N", _READ)] = None,
    transport: Annotated[str, _option("How frames travel.", "|".join(TRANSPORTS), _READ)] = "auto",
    json: Annotated[Path | None, _file("A JSON line a frame; - is stdout.")] = None,
    csv: Annotated[Path | None, _file("A row an object, for spreadsheets.")] = None,
    coco_json: Annotated[Path | None, _file("COCO results.")] = None,
    yolo: Annotated[Path | None, _folder("YOLO label files, to train on.")] = None,
    save: Annotated[Path | None, _folder("Annotated pictures and videos.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find objects in pictures, videos and live cameras."""
    if transport not in TRANSPORTS:
        raise InvalidInputError(f"--transport must be one of {', '.join(TRANSPORTS)}, got {transport!r}")
    fps, thresholds = checked_fps(fps), None if score is None else parse_score(score)
    found = _usable(find_sources(sources))
    outputs = Outputs(input_files(model, sources, found), overwrite=overwrite)
    files = Files(outputs, found, json=json, csv=csv, coco_json=coco_json, yolo=yolo, save=save)
    videos = [source.name for source in found if source.kind != "picture"]

    patience = {"timeout_s": SLOW_BATCH_S} if model else {}
    with connect(model, url, name, sample=sources, transport=transport, **patience) as client:
        stream = client.stream(
            found,
            fps=fps,
            score=thresholds,
            iou=iou,
            max_detections=max_detections,
            classes=parse_classes(classes, client.info.labels) if classes else None,
            class_agnostic=class_agnostic or None,
            masks=files.need_masks,
        )
        with stream:
            writers = files.writers(client.info, stream.stats) or [contextlib.nullcontext(_print)]
            _run(stream, writers, Dashboard(stream.stats, videos))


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
