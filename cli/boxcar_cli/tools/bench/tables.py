"""Runs as tables for a terminal, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from boxcar_cli.tools.bench.local import Cost
from boxcar_cli.tools.bench.photos import Photos
from boxcar_cli.tools.bench.runs import Run
from boxcar_cli.tools.bench.served import Grid, Point

FORMAT_VERSION = 1
_FEWEST_FOR_P99 = 100

Cells = dict[str, str]
"""By column."""


def tables_of(run: Run) -> Iterator[Text | Table]:
    yield Text(f"\n{run.label}: {run.setting}", style="bold")
    if not run.points:
        return
    yield from _table("Through Triton", [_load_cells(run, point) for point in run.points])
    if any(point.rate.requests < _FEWEST_FOR_P99 for point in run.points):
        yield Text(f"* From fewer than {_FEWEST_FOR_P99} requests; raise --seconds.")
    yield from _table(
        "In the server, ms a batch", [cells for point in run.points for cells in _step_cells(point)]
    )
    yield from _table("Without Triton, ms a batch", _cost_rows(run.costs))
    if run.limit:
        yield Text(f"\nWhat gives out first: {run.limit}.")


def comparison_of(runs: Sequence[Run]) -> Iterator[Text | Table]:
    """Of precisions."""
    rows = [
        {
            "precision": run.label,
            "best frames/s": _rate(max(point.rate.frames_per_s for point in run.points)),
            "bare engine": _rate(run.engine_frames_per_s),
            "agreement": f"{agreement.share:.1%}" if agreement.boxes or agreement.fp32_boxes else "no boxes",
            "boxes": str(agreement.boxes),
            "in FP32": str(agreement.fp32_boxes),
        }
        for run in runs
        if (agreement := run.agreement) and run.engine_frames_per_s
    ]
    return _table("Speed, and agreement with FP32 on the CPU", rows)


def as_json(runs: Sequence[Run], grid: Grid, photos: Photos) -> dict[str, Any]:
    height, width, _ = photos.pixels[0].shape
    return {
        "format_version": FORMAT_VERSION,
        "frames": {"count": len(photos.pixels), "width": width, "height": height},
        "load": {key: getattr(grid, key) for key in ("seconds", "processes", "transport", "encoded")},
        "runs": [
            asdict(run) | {"limit": run.limit, "points": [_point_json(run, point) for point in run.points]}
            for run in runs
        ],
    }


def _point_json(run: Run, point: Point) -> dict[str, Any]:
    fields = asdict(point)
    rate, server = fields.pop("rate"), fields.pop("server")
    return {**fields, **rate, "share_of_engine": run.share(point), "server": server}


def _load_cells(run: Run, point: Point) -> Cells:
    rate, share = point.rate, run.share(point)
    return {
        **_place(point),
        "frames/s": _rate(rate.frames_per_s),
        "p50 ms": f"{rate.p50_ms:.2f}",
        "p99 ms": f"{rate.p99_ms:.2f}{'*' if rate.requests < _FEWEST_FOR_P99 else ' '}",
        **({} if share is None else {"of bare engine": f"{share:.0%}"}),
    }


def _step_cells(point: Point) -> Iterator[Cells]:
    place = _place(point)
    for role, step in point.server.steps.items() if point.server else ():
        yield {**place, "step": role, "frames": f"{step.mean_batch:.1f}", **_ms(step.triton_ms)}
        place = dict.fromkeys(place, "")


def _cost_rows(costs: Sequence[Cost]) -> list[Cells]:
    """A row for each stage, as an R-CNN has too many for columns."""
    columns = {
        f"batch {cost.batch}": {
            **cost.stage_ms,
            "whole detector": cost.detector_ms,
            "bare engine": cost.engine_ms,
            **({"on several streams": cost.engine_streams_ms} if cost.engine_streams_ms else {}),
        }
        for cost in costs
    }
    return [
        {"stage": stage, **_ms({title: times[stage] for title, times in columns.items()})}
        for stage in next(iter(columns.values()), ())
    ]


def _place(point: Point) -> Cells:
    return {"batch": str(point.batch), "in flight": str(point.concurrency)}


def _rate(frames_per_s: float) -> str:
    return f"{frames_per_s:,.{0 if frames_per_s >= 100 else 1}f}"


def _ms(times: dict[str, float]) -> Cells:
    return {name: f"{value:.2f}" for name, value in times.items()}


def _table(title: str, rows: Sequence[Cells]) -> Iterator[Text | Table]:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in rows[0]:
        table.add_column(column, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*row.values())
    yield Text(f"\n{title}")
    yield table
