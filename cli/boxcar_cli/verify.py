"""`boxcar verify`."""

from pathlib import Path
from typing import Annotated

import typer

from boxcar_cli.tools.outputs import Outputs, OverwriteOption, input_files

_PROBLEMS_SHOWN = 5
_REPORT = Path("boxcar-verify.html")


def command(
    model: Annotated[
        str,
        typer.Argument(
            help="An ONNX file, a boxcar.yaml, hf://owner/repo/file.onnx, torchvision:NAME or a built folder."
        ),
    ],
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE", help="Pictures, videos or folders. Sample photos if none."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A running server, in place of one started here."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The detector's name, if MODEL does not give it."),
    ] = None,
    report: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="The HTML report.")] = _REPORT,
    overwrite: OverwriteOption = False,
) -> None:
    """Compare a served detector with its model, and name the stage where they part."""
    from boxcar_cli.tools.verify.page import report_page
    from boxcar_cli.tools.verify.running import verify

    outputs = Outputs(input_files(model, sources), overwrite=overwrite)
    outputs.claim(report)
    found = verify(model, sources or (), url=url, name=name)
    print(f"reference  {found.reference}\nserved     {found.served}\nframes     {len(found.figures)}\n")
    for stage in found.stages:
        print(f"{stage.name:14}{stage.status:14}{stage.summary}".rstrip())
    for warning in found.warnings:
        typer.echo(f"warning: {warning}", err=True)
    print(f"\n{found.conclusion}")
    problems = found.first_difference.problems if found.first_difference else []
    for frame, text in problems[:_PROBLEMS_SHOWN]:
        typer.echo(f"  {typer.format_filename(frame)}: {text}")
    if len(problems) > _PROBLEMS_SHOWN:
        print(f"  and {len(problems) - _PROBLEMS_SHOWN} more")
    outputs.write(report, report_page(found))
    print(f"The report is {report}.")
    if found.first_difference:
        raise typer.Exit(1)
