"""What the writers of text share."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from boxcar.sources.stream import Result
from boxcar_cli.tools.outputs import STDOUT, Outputs

Write = Callable[[Result], None]


@contextlib.contextmanager
def appending(outputs: Outputs, path: Path) -> Iterator[Callable[[str], object]]:
    """Each piece goes out at once, as UTF-8, for whoever follows the file while a camera runs."""
    if path == STDOUT and sys.stdout.isatty():
        yield lambda text: print(text, end="", flush=True)  # the live table stays below what is printed
        return

    def append(text: str) -> None:
        file.write(text.encode(errors="replace"))
        file.flush()

    with outputs.open(path) as file:
        yield append
