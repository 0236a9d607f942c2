"""`boxcar eval`"""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from boxcar import InvalidInputError
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.transport.option_text import parse_score
from boxcar_cli._finding import FIND, SCORE_HELP, OverlapOption, TileOption, tile_options
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect
from boxcar_cli.detect import SLOW_BATCH_S
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.report import as_json, print_report
from boxcar_cli.tools.evaluation.scoring import IOU, MAX_DETECTIONS, SCORE, evaluate
from boxcar_cli.tools.evaluation.yolo_file import DEFAULT_SPLIT
from boxcar_cli.tools.outputs import STDOUT, Outputs, OverwriteOption, checked_plot, input_files

SAMPLE_PICTURES = 64
"""How many of the data set's pictures a build of `--model` may try itself on."""


def command(
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A YOLO data set's data.yaml.")] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="Its part to score.")] = DEFAULT_SPLIT,
    coco: Annotated[Path | None, typer.Option(metavar="FILE", help="COCO instances annotations.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of their images.")] = None,
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="S", help=f"{SCORE_HELP} By default {SCORE}.", rich_help_panel=FIND),
    ] = None,
    iou: Annotated[
        float, typer.Option(min=0, max=1, help="Suppress overlaps above this.", rich_help_panel=FIND)
    ] = IOU,
    max_detections: Annotated[
        int | None,
        typer.Option(
            min=1, help="The most in one image.", show_default=str(MAX_DETECTIONS), rich_help_panel=FIND
        ),
    ] = None,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="The figures; - is stdout.")
    ] = None,
    plot_file: Annotated[
        Path | None,
        typer.Option(
            "--plot",
            metavar="FILE",
            dir_okay=False,
            callback=checked_plot,
            help="Precision and recall, as PNG, SVG or PDF.",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure AP and find each class's best threshold on a COCO or YOLO data set, through Triton."""
    thresholds, tiles = parse_score(",".join(score or [str(SCORE)])), tile_options(tile, overlap)
    if plot_file:
        from boxcar_cli.tools.evaluation.plot import plot  # a plain install has no Matplotlib
    dataset = _dataset(data, split, coco, images)
    outputs = Outputs([*dataset.files, *input_files(model, ())], overwrite=overwrite)
    outputs.claim(json_file, plot=plot_file)
    pictures = list(map(str, dataset.paths.values()))
    sample = pictures[:: max(1, len(pictures) // SAMPLE_PICTURES)]
    console = Console(stderr=True)
    with (
        connect(model, url, name, sample=sample, timeout_s=SLOW_BATCH_S) as client,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task("Detecting", total=len(pictures))
        accuracy = evaluate(
            client,
            dataset,
            score=thresholds,
            iou=iou,
            max_detections=max_detections,
            on_image=lambda: progress.advance(task),
            tile=tiles.get("tile"),
            overlap=tiles.get("overlap"),
        )
    if json_file != STDOUT:
        print_report(accuracy, len(dataset.names))
    if json_file:
        outputs.write(json_file, json.dumps(as_json(accuracy), indent=2) + "\n")
    if plot_file:
        outputs.write(plot_file, plot(accuracy, plot_file.suffix.lower()[1:]))


def _dataset(data: Path | None, split: str, coco: Path | None, images: Path | None) -> Dataset:
    if data and not (coco or images):
        return Dataset(data, split=split)
    if coco and images and not data and split == DEFAULT_SPLIT:
        return Dataset(coco, images)
    raise InvalidInputError(
        "give either --data data.yaml, with any --split, or --coco FILE with --images DIR"
    )
