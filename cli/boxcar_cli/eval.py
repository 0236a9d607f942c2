"""`boxcar eval`"""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from boxcar._evaluation import IOU, MAX_DETECTIONS, SCORE, Dataset, evaluate
from boxcar._wire import DEFAULT_NAME
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect

SLOW_BATCH_S = 600
"""A large model on a CPU may take minutes over the batches that are queued."""


def command(
    coco: Annotated[Path, typer.Option(metavar="FILE", help="COCO instances annotations.")],
    images: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the images that it names.")],
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[float, typer.Option(help="Keep scores above this.")] = SCORE,
    iou: Annotated[float, typer.Option(help="Suppress boxes that overlap by more than this.")] = IOU,
    max_detections: Annotated[
        int | None, typer.Option(help="The most in one image.", show_default=str(MAX_DETECTIONS))
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the figures here.")
    ] = None,
) -> None:
    """Measure box and mask AP on a COCO data set, through Triton."""
    dataset = Dataset(coco, images)
    console = Console(stderr=True)
    with (
        connect(model, url, name, timeout_s=SLOW_BATCH_S) as client,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task("Detecting", total=len(dataset.paths))
        accuracy = evaluate(
            client,
            dataset,
            score=score,
            iou=iou,
            max_detections=max_detections,
            on_image=lambda: progress.advance(task),
        )
    print(f"{accuracy.images} images, {accuracy.categories} of {len(dataset.names)} categories")
    print(f"box   AP {accuracy.box_ap:.4f}   AP50 {accuracy.box_ap50:.4f}")
    if accuracy.mask_ap is not None:
        print(f"mask  AP {accuracy.mask_ap:.4f}   AP50 {accuracy.mask_ap50:.4f}")
    if json_file:
        json_file.parent.mkdir(parents=True, exist_ok=True)
        json_file.write_text(json.dumps(dataclasses.asdict(accuracy), indent=2) + "\n")
