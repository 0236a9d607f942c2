"""Runs as a picture: latency against throughput, and time by stage."""

import io
import itertools
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from boxcar_cli.tools.bench.runs import Run


def plot(runs: Sequence[Run], file_format: str) -> bytes:
    """The file, such as a "png". The runs must have points."""
    staged = any(run.costs for run in runs)
    figure = Figure(figsize=(12 if staged else 7, 5), layout="constrained")
    figure.suptitle(runs[0].setting, parse_math=False)
    _latency(figure.add_subplot(1, 1 + staged, 1), runs)
    if staged:
        _stages(figure.add_subplot(1, 2, 2), runs)
    figure.savefig(file := io.BytesIO(), format=file_format, dpi=110)
    return file.getvalue()


def _latency(axes: Axes, runs: Sequence[Run]) -> None:
    for run in runs:
        for batch, group in itertools.groupby(run.points, lambda point: point.batch):
            points = list(group)
            speeds = [point.rate.frames_per_s for point in points]
            p50s = [point.rate.p50_ms for point in points]
            label = f"{run.label}, batch {batch}" if run.costs else f"batch {batch}"
            colour = axes.plot(speeds, p50s, "o-", label=label)[0].get_color()
            axes.vlines(
                speeds, p50s, [point.rate.p99_ms for point in points], [colour], alpha=0.3, linewidth=4
            )
            for point, at in zip(points, zip(speeds, p50s, strict=True), strict=True):
                axes.annotate(str(point.concurrency), at, (6, -9), textcoords="offset points", color=colour)
        if run.engine_frames_per_s:
            axes.axvline(
                run.engine_frames_per_s, color=colour, linestyle=":", label=f"{run.label}, bare engine"
            )
    axes.set(xlabel="frames a second", ylabel="ms a request: p50, with a bar up to p99", yscale="log")
    axes.set_title("Through Triton; the numbers are requests in flight", fontsize="medium")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
    axes.set_xlim(0, axes.get_xlim()[1] * 1.04)
    axes.legend()


def _stages(axes: Axes, runs: Sequence[Run]) -> None:
    costs = {f"{run.label}, batch {cost.batch}": cost for run in runs for cost in run.costs}
    left = [0.0] * len(costs)
    for index, stage in enumerate(next(iter(costs.values())).stage_ms):
        widths = [cost.stage_ms[stage] / cost.batch for cost in costs.values()]
        axes.barh(list(costs), widths, 0.6, left, label=stage, color=colormaps["Set3"](index))
        left = [start + width for start, width in zip(left, widths, strict=True)]
    axes.set_title("Without Triton, by stage", fontsize="medium")
    axes.set(xlabel="ms a frame", xlim=(0, max(left) * 1.04))
    axes.invert_yaxis()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
