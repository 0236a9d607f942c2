"""`boxcar eval`"""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from boxcar.contract.wire import DEFAULT_NAME
from boxcar_cli._target import ModelOption, NameOption, UrlOption, connect
from boxcar_cli.detect import SLOW_BATCH_S
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_cli.tools.evaluation.scoring import IOU, MAX_DETECTIONS, SCORE, evaluate
from boxcar_cli.tools.outputs import STDOUT, Outputs, OverwriteOption, input_files


def command(
    coco: Annotated[Path, typer.Option(metavar="FILE", help="COCO instances annotations.")],
    images: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the images that it names.")],
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    score: Annotated[float, typer.Option(min=0, max=1, help="Keep scores above this.")] = SCORE,
    iou: Annotated[float, typer.Option(min=0, max=1, help="Suppress overlaps above this.")] = IOU,
    max_detections: Annotated[
        int | None, typer.Option(min=1, help="The most in one image.", show_default=str(MAX_DETECTIONS))
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="The figures; - is stdout.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure box and mask AP on a COCO data set, through Triton."""
    dataset = Dataset(coco, images)
    outputs = Outputs([coco, *input_files(model, ()), *dataset.paths.values()], overwrite=overwrite)
    outputs.claim(json_file)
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
    figures = json.dumps(dataclasses.asdict(accuracy), indent=2)
    if json_file == STDOUT:
        print(figures)
        return
    print(f"{accuracy.images} images, {accuracy.categories} of {len(dataset.names)} categories")
    print(f"box   AP {accuracy.box_ap:.4f}   AP50 {accuracy.box_ap50:.4f}")
    if accuracy.mask_ap is not None:
        print(f"mask  AP {accuracy.mask_ap:.4f}   AP50 {accuracy.mask_ap50:.4f}")
    if json_file:
        outputs.write(json_file, figures + "\n")
