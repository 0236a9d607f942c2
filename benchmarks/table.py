"""The whole speed table, with its targets, as Markdown.

    python benchmarks/table.py --out results

It runs kernels.py and then serving.py, which gets any further options. It exits with 1 if a row
could not be measured; a missed target is only shown.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from report import Row, machine

COLUMNS = ("Measure", "Model", "Boxcar", "Against", "Peer", "Ratio", "Target")


def run(name: str, out: Path, *arguments: str | Path) -> tuple[list[Row], list[str]]:
    """The rows that a benchmark got as far as measuring, and what went wrong."""
    saved = out / f"{name}.json"
    saved.unlink(missing_ok=True)
    command: list[str | Path] = [
        sys.executable,
        Path(__file__).with_name(f"{name}.py"),
        "--json",
        saved,
        *arguments,
    ]
    status = subprocess.run(command, stdout=sys.stderr).returncode
    report = json.loads(saved.read_text()) if saved.exists() else {"rows": [], "failures": []}
    crash = [f"{name}.py ended with status {status}"] if status else []
    return [Row(**row) for row in report["rows"]], report["failures"] or crash


def markdown(rows: Sequence[Row]) -> str:
    lines = [COLUMNS, ["---"] * len(COLUMNS), *(row.cells() for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a folder for the table, JSON and plot")
    options, others = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    kernel_rows, kernel_failures = run("kernels", options.out)
    serving_rows, serving_failures = run(
        "serving", options.out, "--plot", options.out / "serving.png", *others
    )
    failures = "".join(f"\nFAILED {failure}\n" for failure in kernel_failures + serving_failures)
    text = f"{machine()}\n\n{markdown(kernel_rows + serving_rows)}{failures}"
    (options.out / "table.md").write_text(text, encoding="utf-8")
    print(text, end="")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
