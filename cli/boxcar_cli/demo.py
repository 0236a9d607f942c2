"""`boxcar demo`: the default model on real Triton, and an annotated picture."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from boxcar.results.detections import tally
from boxcar_cli import detect
from boxcar_cli.tools.outputs import OverwriteOption

FOLDER = Path("out", "demo")
PHOTO = "coffee.png"
"""By Rachel Michetti (CC0)."""
SCORE = "0.85"
"""DETR scores plain objects near 1, and its wrong guesses can still pass 0.7."""


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE", help=f"{detect.SOURCES_HELP} By default, a sample photo."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Serve DETR on Triton, find objects, and draw them into out/demo."""
    from boxcar_build.importers.hub import DEFAULT_MODEL  # a plain install is the client alone
    from boxcar_build.samples import stock_photo

    with tempfile.TemporaryDirectory() as scratch:
        spec, records = Path(scratch, "boxcar.yaml"), Path(scratch, "found.jsonl")
        spec.write_text(f"source: {DEFAULT_MODEL}\nlimits: {{max_batch: 1}}\n")  # the quickest to start
        sources = sources or [stock_photo(PHOTO)]
        detect.command(
            sources, model=str(spec), score=[SCORE], json=records, save=FOLDER, overwrite=overwrite
        )
        _print_first_frames(records)
    print(f"Annotated copies are in {typer.format_filename(FOLDER.absolute())}")


def _print_first_frames(records: Path) -> None:
    with records.open(encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            if record["frame"] == 0:
                found = tally(Counter(detection["label"] for detection in record["detections"]))
                print(f"{typer.format_filename(record['source'], shorten=True)}: {found}")
