"""What `boxcar detect` shows on a terminal while it runs."""

import contextlib
import math
import sys
import time
from collections.abc import Mapping

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from boxcar import SourceStats
from boxcar_cli.tools.counting.totals import Totals

RATE_WINDOW_S = 1.0


class Dashboard:
    """A bar over all that has an end, and a row for each video or camera that is being read."""

    def __init__(self, stats: Mapping[str, SourceStats], videos: list[str], totals: Totals) -> None:
        self._stats, self._videos, self._totals = stats, videos, totals
        self._bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn())
        self._task = self._bar.add_task("sources", total=len(stats))
        self._counted_at = time.monotonic()
        self._counts: dict[str, int] = {}
        self._rates: dict[str, float] = {}

    def __rich__(self) -> RenderableType:
        self._measure_rates()
        ending = [stats for stats in self._stats.values() if not stats.live]
        self._bar.update(self._task, total=len(ending), completed=sum(map(_share_done, ending)))
        active = [name for name in self._videos if _is_active(self._stats[name])]
        return Group(*[self._table(active)] * bool(active), *[self._bar] * bool(ending))

    def _table(self, names: list[str]) -> Table:
        table = Table("source", "state", box=None)
        for heading in ("frames", "frames/s", "latency ms", "dropped", "reconnects"):
            table.add_column(heading, justify="right")
        if self._totals.counting:
            table.add_column("counts")
        for name in names:
            stats = self._stats[name]
            frames = f"{stats.frames}/{stats.total_frames}" if stats.total_frames else str(stats.frames)
            speed = f"{self._rates.get(name, 0):.1f}", f"{stats.latency_s * 1000:.0f}"
            state = Text(stats.state, "yellow" if stats.state == "reconnecting" else "")
            source = Text(name, overflow="fold")
            counts = [Text(self._totals.brief(name))] * self._totals.counting
            table.add_row(source, state, frames, *speed, str(stats.dropped), str(stats.reconnects), *counts)
        return table

    def _measure_rates(self) -> None:
        now = time.monotonic()
        if (elapsed_s := now - self._counted_at) >= RATE_WINDOW_S:
            counts = {name: self._stats[name].frames for name in self._videos}
            self._rates = {name: (counts[name] - self._counts.get(name, 0)) / elapsed_s for name in counts}
            self._counts, self._counted_at = counts, now


def showing(dashboard: Dashboard) -> contextlib.AbstractContextManager[object]:
    """On stderr, where that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return contextlib.nullcontext()
    return Live(dashboard, console=console, transient=True, redirect_stdout=sys.stdout.isatty())


def _is_active(stats: SourceStats) -> bool:
    return stats.state != "waiting" and not stats.finished


def _share_done(stats: SourceStats) -> float:
    return 1 if stats.finished else min(1, stats.frames / (stats.total_frames or math.inf))
