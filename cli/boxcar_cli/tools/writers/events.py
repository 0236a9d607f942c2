"""What happens at lines and zones, as it happens."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from boxcar import Event, Result
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.records import compact
from boxcar_cli.tools.writers.tables import table
from boxcar_cli.tools.writers.text import Write, appending

COLUMNS = [field.name for field in dataclasses.fields(Event)]


@contextlib.contextmanager
def event_lines(outputs: Outputs, path: Path) -> Iterator[Write]:
    def write(result: Result) -> None:
        for event in result.events:
            append(compact(_record(event)) + "\n")

    with appending(outputs, path) as append:
        yield write


@contextlib.contextmanager
def event_rows(outputs: Outputs, path: Path) -> Iterator[Write]:
    def write(result: Result) -> None:
        if result.events:
            add_rows(list(_record(event).values()) for event in result.events)

    with table(outputs, path, COLUMNS) as add_rows:
        yield write


def describe(event: Event) -> str:
    if event.kind == "cross":
        deed = f"crossed {event.name} {event.direction}wards"
    else:
        deed = (
            f"entered {event.name}"
            if event.kind == "enter"
            else f"left {event.name} after {event.dwell_s:.1f} s"
        )
    return f"{event.source} at {event.time_s:.2f} s: {event.label} #{event.track_id} {deed}"


def _record(event: Event) -> dict[str, object]:
    return {**dataclasses.asdict(event), "time_s": round(event.time_s, 6)}
