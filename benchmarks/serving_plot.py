"""The plot of serving.py. `python benchmarks/serving_plot.py serving.json serving.png` draws it again."""

import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from report import Row

_SWEEP = "cost by batch, "
_OURS, _PEER = "tab:blue", "silver"


def plot(rows: Sequence[Row], facts: Mapping[str, Any], path: Path) -> None:
    """A column for each model: throughput beside each peer's, and below it any sweep's cost of a frame."""
    sweeps = {name.removeprefix(_SWEEP): costs for name, costs in facts.items() if name.startswith(_SWEEP)}
    models = list(dict.fromkeys([*(row.model for row in rows), *sweeps]))
    if not models:
        return
    panels = 2 if sweeps else 1
    figure = Figure(figsize=(6.5 * len(models), 4 * panels), layout="constrained")
    figure.suptitle(f"{facts['machine']}; {facts['photos']}")
    for model, column in zip(models, figure.subplots(panels, len(models), squeeze=False).T, strict=True):
        column[0].set_title(Path(model).stem)
        _throughput(column[0], [row for row in rows if row.model == model and row.unit == "frames/s"])
        if sweeps:
            _cost(column[1], sweeps.get(model, []))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _throughput(axes: Axes, rows: Sequence[Row]) -> None:
    for at, row in enumerate(rows):
        for offset, value, colour, text in (
            (-0.2, row.ours, _OURS, f"Boxcar, {row.ratio:.2f}×"),
            (0.2, row.peer, _PEER, textwrap.fill(row.against, 28)),
        ):
            axes.bar_label(axes.barh(at + offset, value, 0.38, color=colour), [text], padding=4, fontsize=8)
    axes.set_yticks(range(len(rows)), [textwrap.fill(row.measure, 24) for row in rows], fontsize=9)
    axes.set_xlabel("frames a second")
    axes.margins(x=0.55)
    axes.invert_yaxis()


def _cost(axes: Axes, costs: Sequence[Mapping[str, Any]]) -> None:
    batches = [cost["batch"] for cost in costs]
    for key, label, colour in (
        ("detector_ms", "fused, in process", _OURS),
        ("engine_ms", "bare engine", _PEER),
    ):
        axes.plot(batches, [cost[key] / cost["batch"] for cost in costs], "o-", label=label, color=colour)
    axes.set_xscale("log", base=2)
    axes.set_xticks(batches, batches)
    axes.set(xlabel="batch", ylabel="ms a frame")
    axes.set_ylim(bottom=0)
    axes.legend()


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    plot([Row(**row) for row in saved["rows"]], saved["facts"], Path(sys.argv[2]))
