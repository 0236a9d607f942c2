"""`boxcar doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from boxcar import BoxcarError

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "error": "red"}


def command(
    repository: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Any Triton model repository.")
    ] = None,
) -> None:
    """Find what would stop Triton, on this machine and in a repository."""
    from boxcar_cli.tools.doctor import check_machine, check_repository

    in_repository = [] if repository is None else check_repository(repository)
    findings = check_machine() + in_repository
    for level, subject, text, cure in findings:
        typer.echo(f"{typer.style(level.ljust(8), fg=_COLOURS[level])}{subject}: {text}")
        if cure:
            typer.echo(f"{'':8}cure: {cure}")
    if errors := sum(finding.level == "error" for finding in findings):
        raise BoxcarError(f"{errors} {'error' if errors == 1 else 'errors'} found; see the cures above")
