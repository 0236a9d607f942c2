"""Rows that set one of our figures against a peer's, printed and saved as they are measured."""

import contextlib
import json
import os
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MODELS = ("yolov8n", "yolo26n-seg-raw")


@dataclass(frozen=True)
class Row:
    """`at_most` bounds ours / peer. `at_least` bounds how many times faster ours is, in either unit."""

    measure: str
    model: str
    against: str
    ours: float
    peer: float
    unit: str = "ms"
    """Or "frames/s"."""
    at_least: float | None = None
    at_most: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        speed_up_in_time = self.unit == "ms" and self.at_most is None
        return self.peer / self.ours if speed_up_in_time else self.ours / self.peer

    @property
    def met(self) -> bool | None:
        """None without a target."""
        if self.at_most is not None:
            return self.ratio <= self.at_most
        return None if self.at_least is None else self.ratio >= self.at_least

    def cells(self) -> tuple[str, ...]:
        ours, peer = (
            f"{value:,.{3 if self.unit == 'ms' else 0 if value >= 100 else 1}f} {self.unit}"
            for value in (self.ours, self.peer)
        )
        ratio = f"{self.ratio:.2f}× the {'speed' if self.at_most is None else 'time'}"
        bound = f"at least {self.at_least}" if self.at_most is None else f"at most {self.at_most}"
        target = "" if self.met is None else f"{bound}×: {'met' if self.met else 'MISSED'}"
        return self.measure, self.model, ours, self.against, peer, ratio, target


class Report:
    """The file is rewritten after each row, so a crash loses nothing that came before it."""

    def __init__(self, path: Path | None = None) -> None:
        self.rows: list[Row]
        self.failures: list[str]
        self.facts: dict[str, Any]
        self.rows, self.failures, self.facts = [], [], {"machine": machine()}
        self._path = path and Path(path)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        print(" | ".join(row.cells()), flush=True)
        for name, value in row.details.items():
            print(f"    {name}: {_brief(value)}", flush=True)
        self._save()

    def note(self, name: str, value: object) -> None:
        """Keep something that is no ratio."""
        self.facts[name] = value
        print(f"{name}: {_brief(value)}", flush=True)
        self._save()

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure in the block is printed and recorded, and the run goes on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{what}: {error!r}")
            self._save()

    def exit(self) -> NoReturn:
        for failure in self.failures:
            print(f"FAILED {failure}")
        raise SystemExit(bool(self.failures))

    def _save(self) -> None:
        if self._path:
            content = {"rows": list(map(asdict, self.rows)), "failures": self.failures, "facts": self.facts}
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(content, indent=2) + "\n")


def machine() -> str:
    from boxcar_build.engines.hardware import gpus

    return f"{gpus()[0].name if gpus() else 'no GPU'}, {len(os.sched_getaffinity(0))} cores"


def _brief(value: object) -> object:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 3))
