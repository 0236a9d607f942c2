"""Results as CSV that a spreadsheet shows as it was written."""

import codecs
import contextlib
import csv
import functools
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from boxcar.results.records import detection_records
from boxcar.sources.stream import Result
from boxcar_cli.tools.outputs import STDOUT, Outputs
from boxcar_cli.tools.writers.text import Write, appending

COLUMNS = ("source", "frame", "time_s", "label", "class_id", "score", "x1", "y1", "x2", "y2", "track_id")
ROTATED_COLUMNS = ("cx", "cy", "w", "h", "angle")

_MONTH = r"(jan|feb|mar(ch)?|apr(il)?|may|june?|july?|aug|sept?|oct|nov|dec)"
_CONVERTED = re.compile(
    rf"""\s*[=+\-@].* | [\t\r\n'].*                                   # a formula, or the mark itself
    | \s*(true|false)\s*
    | (?!(0|[1-9]\d{{0,10}})$) [\s$€£(.]* \d[\d\s.,:/%)-]* (e[+-]?\d+|[ap]m)?  # a number, a date or a time
    | {_MONTH}[\s/-]*\d+ | \d+[\s/-]*{_MONTH}""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


@contextlib.contextmanager
def csv_rows(outputs: Outputs, path: Path, *, rotated: bool = False) -> Iterator[Write]:
    """A row for each object."""

    def write(result: Result) -> None:
        place = result.source, result.frame, round(result.time_s, 6)
        rows = []
        for found in detection_records(result.detections, masks=False):
            what = found["label"], found["class_id"], found["score"]
            rows.append(
                (*place, *what, *found["box_xyxy"], found.get("track_id"), *found.get("box_cxcywha", ()))
            )
        add_rows(rows)

    with table(outputs, path, COLUMNS + ROTATED_COLUMNS * rotated) as add_rows:
        yield write


@contextlib.contextmanager
def table(
    outputs: Outputs, path: Path, columns: Sequence[str]
) -> Iterator[Callable[[Iterable[Sequence[object]]], None]]:
    """A file starts with a byte-order mark, without which Excel misreads every letter beyond ASCII."""

    def add_rows(rows: Iterable[Sequence[object]]) -> None:
        cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        csv.writer(text := io.StringIO()).writerows(cells)
        if text.tell():
            append(text.getvalue())

    with appending(outputs, path) as append:
        is_file = path != STDOUT and path.is_file()
        append(codecs.BOM_UTF8.decode() * is_file + ",".join(columns) + "\r\n")
        yield add_rows


@functools.lru_cache(maxsize=4096)
def as_text(cell: str) -> str:
    """An apostrophe goes before what a spreadsheet would run as a formula or turn into another value."""
    return f"'{cell}" if _CONVERTED.fullmatch(unicodedata.normalize("NFKC", cell)) else cell
