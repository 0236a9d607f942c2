"""Showing that a long step is still at work."""

import contextlib
import logging
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

log = logging.getLogger(__name__)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """Log the task and its time; on a terminal, keep a clock running in between."""
    log.info("%s", task)
    started = time.monotonic()
    console = Console(stderr=True)
    shown = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = SpinnerColumn(), TextColumn("working"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) if shown else contextlib.nullcontext() as clock:
        if clock:
            clock.add_task("", total=None)
        yield
    log.info("done in %.1f s", time.monotonic() - started)
