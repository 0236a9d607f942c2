"""`boxcar detect`: pictures, videos and cameras in; records, counts and annotated files out."""

import contextlib
import gc
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from boxcar import InvalidInputError, Result, Stream
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.results.detections import tally
from boxcar.sources.finding import Source
from boxcar.sources.pace import checked_fps
from boxcar.transport.option_text import parse_classes, parse_score
from boxcar.transport.replica import TRANSPORTS, checked_transport
from boxcar_cli._dashboard import Dashboard, showing
from boxcar_cli._finding import FIND, SCORE_HELP, OverlapOption, TileOption, tile_options
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect
from boxcar_cli.tools.counting.source_list import plan_sources
from boxcar_cli.tools.counting.totals import Totals
from boxcar_cli.tools.counting.views import View, anchor_of, stream_options
from boxcar_cli.tools.outputs import Outputs, OverwriteOption, checked_folder, input_files
from boxcar_cli.tools.writers.events import describe
from boxcar_cli.tools.writers.files import Files
from boxcar_cli.tools.writers.text import Write

SLOW_BATCH_S = 600
"""A large model on a CPU may take minutes over the batches that are queued."""
SOURCES_HELP = "Pictures, videos, folders, quoted globs, RTSP or HTTP URLs, webcam numbers, or a .txt list."
LIST_HELP = "In a .yaml list, each has its own region, lines and zones."
_COUNT, _READ, _WRITE = "Tracks and counts", "Reading", "Outputs"


def _option(text: str, metavar: str | None, panel: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **limits)


def _file(text: str) -> Any:
    return _option(text, "FILE", _WRITE, dir_okay=False)


def _folder(text: str) -> Any:
    return _option(text, "DIR", _WRITE, file_okay=False, callback=checked_folder)


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=f"{SOURCES_HELP} {LIST_HELP}")],
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[list[str] | None, _option(SCORE_HELP, "S", FIND)] = None,
    iou: Annotated[float | None, _option("Suppress overlaps above this.", "IOU", FIND, min=0, max=1)] = None,
    max_detections: Annotated[int | None, _option("The most objects in a frame.", "N", FIND, min=1)] = None,
    classes: Annotated[list[str] | None, _option("Labels or ids to keep. Repeatable.", "A,B", FIND)] = None,
    class_agnostic: Annotated[
        bool, _option("Suppress overlaps between classes too.", None, FIND, "--class-agnostic")
    ] = False,
    roi: Annotated[list[str] | None, _option("Look only here, in pixels.", "X1,Y1,X2,Y2", FIND)] = None,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    track: Annotated[bool, _option("Give each object an id that lasts.", None, _COUNT, "--track")] = False,
    line: Annotated[
        list[str] | None, _option("Count crossings. Repeatable.", "NAME=X1,Y1,X2,Y2", _COUNT)
    ] = None,
    zone: Annotated[
        list[str] | None,
        _option("Count visits to a polygon. Repeatable.", "NAME=X1,Y1,X2,Y2,X3,Y3...", _COUNT),
    ] = None,
    anchor: Annotated[str, _option("The point of a box that counts.", "centre|bottom", _COUNT)] = "centre",
    fps: Annotated[float | None, _option("Look at this many frames a second at most.", "N", _READ)] = None,
    transport: Annotated[str, _option("How frames travel.", "|".join(TRANSPORTS), _READ)] = "auto",
    json: Annotated[Path | None, _file("A JSON line a frame; - is stdout.")] = None,
    csv: Annotated[Path | None, _file("A row an object, for spreadsheets.")] = None,
    coco_json: Annotated[Path | None, _file("COCO results.")] = None,
    events: Annotated[Path | None, _file("Crossings, entries and exits, as JSON lines or .csv.")] = None,
    yolo: Annotated[Path | None, _folder("YOLO label files, to train on.")] = None,
    save: Annotated[Path | None, _folder("Annotated pictures and videos.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find objects in pictures, videos and live cameras."""
    transport = checked_transport("--transport", transport)
    fps, thresholds = checked_fps(fps), parse_score(",".join(score)) if score else None
    tiles, anchor = tile_options(tile, overlap), anchor_of(anchor)
    if roi and len(set(roi)) > 1:
        raise InvalidInputError("a source has one --roi. To count in several places, give each a --zone")
    view = View.of_flags(roi[0] if roi else None, line or (), zone or (), anchor)
    found, views, sample = plan_sources(sources, view, anchor)
    _check_usable(found)
    totals = Totals(found, views)
    if events and not totals.counting:
        raise InvalidInputError("--events needs a --line or a --zone, on the command line or in a .yaml list")
    outputs = Outputs(input_files(model, sources, found), overwrite=overwrite)
    files = Files(
        outputs, found, json=json, csv=csv, coco_json=coco_json, events=events, yolo=yolo, save=save
    )
    videos = [source.name for source in found if source.kind != "picture"]

    patience = {"timeout_s": SLOW_BATCH_S} if model else {}
    with connect(model, url, name, sample=sample, transport=transport, **patience) as client:
        stream = client.stream(
            found,
            fps=fps,
            track=track,
            score=thresholds,
            iou=iou,
            max_detections=max_detections,
            classes=parse_classes(classes, client.info.labels) if classes else None,
            class_agnostic=class_agnostic or None,
            masks=files.need_masks,
            rles=files.need_rles,
            **tiles,
            **stream_options(views),
        )
        with stream, _summary(stream, totals, sys.stderr if files.use_stdout else sys.stdout):
            writers = files.writers(client.info, stream.stats, totals)
            writers = writers or [contextlib.nullcontext(_print_events if totals.counting else _print_frame)]
            if totals.counting:
                writers.insert(0, contextlib.nullcontext(totals.add))
            gc.freeze()  # A full collection would hold every camera up while it visited all the modules.
            # Files are written on a thread of their own, where Ctrl-C cannot cut a line or a frame in half.
            with showing(Dashboard(stream.stats, videos, totals)), ThreadPoolExecutor(1) as pool, stream:
                pool.submit(_write_all, stream, writers).result()


def _check_usable(sources: list[Source]) -> None:
    """No server is started for the sake of a mistyped path."""
    if all(source.kind == "broken" for source in sources):
        raise InvalidInputError("; ".join(f"{source.name}: {source.target}" for source in sources))


def _print_frame(result: Result) -> None:
    found = result.detections
    text = tally(Counter(found.labels))
    if found.track_ids is not None and (ids := sorted(found.track_ids[found.track_ids >= 0].tolist())):
        text += f" ({' '.join(f'#{track_id}' for track_id in ids)})"
    print(f"{typer.format_filename(result.source)} frame {result.frame}: {text}")


def _print_events(result: Result) -> None:
    for event in result.events:
        print(typer.format_filename(describe(event)), flush=True)


@contextlib.contextmanager
def _summary(stream: Stream, totals: Totals, file: TextIO) -> Iterator[None]:
    """Printed however the run ends. The totals go to `file`."""
    started = time.monotonic()
    try:
        yield
    finally:
        frames = sum(stats.frames for stats in stream.stats.values())
        dropped = sum(stats.dropped for stats in stream.stats.values())
        summary = f"{frames} frame{'s' * (frames != 1)} in {time.monotonic() - started:.1f} s"
        print(summary + f", {dropped} dropped" * bool(dropped), file=sys.stderr)
        for line in totals.lines():
            print(typer.format_filename(line), file=file)


def _write_all(stream: Stream, writers: Sequence[AbstractContextManager[Write]]) -> None:
    """No file is opened before the first result, so a run that reads nothing spares an earlier one's."""
    with contextlib.ExitStack() as stack:
        writes: list[Write] = []
        for result in stream:
            writes = writes or [stack.enter_context(writer) for writer in writers]
            for write in writes:
                write(result)
