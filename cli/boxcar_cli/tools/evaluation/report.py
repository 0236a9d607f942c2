"""Accuracy as a table and as JSON."""

import shlex
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from boxcar_cli.tools.evaluation.scoring import Accuracy


def as_json(accuracy: Accuracy) -> dict[str, Any]:
    classes = [
        {key: value for key, value in vars(each).items() if key != "curve"} for each in accuracy.per_class
    ]
    return {**vars(accuracy), "per_class": classes}


def print_report(accuracy: Accuracy, listed_categories: int) -> None:
    Console(highlight=False).print(_table(accuracy))
    print(f"\n{accuracy.images} images, {accuracy.categories} of {listed_categories} categories")
    print(f"box   AP {accuracy.box_ap:.4f}   AP50 {accuracy.box_ap50:.4f}")
    if accuracy.mask_ap is not None:
        print(f"mask  AP {accuracy.mask_ap:.4f}   AP50 {accuracy.mask_ap50:.4f}")
    if accuracy.best_score:
        print("\nPrecision and recall hold at IoU 0.5, above each class's best threshold. To apply them:")
        print(f"--score {shlex.quote(accuracy.best_score)}")


def _table(accuracy: Accuracy) -> Table:
    has_masks = accuracy.mask_ap is not None
    table = Table(box=None, pad_edge=False)
    table.add_column("class", overflow="fold")
    for heading in ("instances", "AP", "AP50", *["mask AP"] * has_masks, "precision", "recall", "threshold"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in accuracy.per_class:
        figures = each.box_ap, each.box_ap50, *[each.mask_ap] * has_masks, each.precision, each.recall
        threshold = "none" if each.threshold is None else str(each.threshold)
        table.add_row(Text(each.label), str(each.instances), *(f"{n:.3f}" for n in figures), threshold)
    return table
