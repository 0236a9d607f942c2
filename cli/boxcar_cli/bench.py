"""`boxcar bench`"""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args

import typer
from rich.console import Console

from boxcar import BoxcarError, InvalidInputError
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.transport.replica import TRANSPORTS, checked_transport
from boxcar_cli._target import ModelOption, NameOption, UrlOption, check_one_target
from boxcar_cli.tools.outputs import STDOUT, Outputs, OverwriteOption, checked_plot, input_files

if TYPE_CHECKING:
    from boxcar_cli.tools.bench.runs import Bench, Run

MOST_IN_FLIGHT, LONGEST_S = 1024, 3600
_LOAD, _BUILD = "The load", "With a model to build"


def _option(text: str, metavar: str, panel: str | None = None, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **limits)


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE", help="Pictures or videos to send; else four stock photos."),
    ] = None,
    model: ModelOption = None,
    url: UrlOption = None,
    name: NameOption = DEFAULT_NAME,
    metrics: Annotated[str | None, _option("With --url: its metrics, for time by step.", "URL")] = None,
    batch: Annotated[str | None, _option("Frames a request; else 1 and the max.", "N,N", _LOAD)] = None,
    concurrency: Annotated[str | None, _option("Requests in flight; else 1,4,16.", "N,N", _LOAD)] = None,
    seconds: Annotated[float, _option("For each pair of those.", "S", _LOAD)] = 2,
    processes: Annotated[int | None, _option("Of clients; else half the cores.", "N", _LOAD, min=1)] = None,
    transport: Annotated[str, _option("How frames travel.", "|".join(TRANSPORTS), _LOAD)] = "auto",
    encoded: Annotated[bool, _option("Send JPEG files, not pixels.", "", _LOAD, "--encoded")] = False,
    precision: Annotated[str | None, _option("Compare these with FP32.", "fp16,int8", _BUILD)] = None,
    calibrate: Annotated[str | None, _option("Pictures that set 8-bit scales.", "DIR", _BUILD)] = None,
    topology: Annotated[str | None, _option("Three Triton models, or one.", "ensemble|fused", _BUILD)] = None,
    max_batch: Annotated[int | None, _option("Frames in one request.", "N", _BUILD)] = None,
    json_file: Annotated[
        Path | None, _option("The figures; - is stdout.", "FILE", None, "--json", dir_okay=False)
    ] = None,
    plot: Annotated[
        Path | None,
        _option("Draw them here, as PNG, SVG or PDF.", "FILE", dir_okay=False, callback=checked_plot),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure throughput, latency and time by stage, beside the bare engine."""
    from boxcar_cli.tools.bench.photos import read_photos
    from boxcar_cli.tools.bench.runs import Bench
    from boxcar_cli.tools.bench.served import Grid

    _check_target(model, url, metrics, building=(precision, calibrate, topology, max_batch))
    if not 0.01 <= seconds <= LONGEST_S:
        raise InvalidInputError(f"--seconds must be from 0.01 to {LONGEST_S}, got {seconds}")
    precisions = _precisions(precision, calibrate)
    grid = Grid(
        batches=_counts("--batch", batch),
        concurrencies=_counts("--concurrency", concurrency),
        seconds=seconds,
        processes=processes or min(8, (os.cpu_count() or 1) // 2) or 1,
        transport=checked_transport("--transport", transport),
        encoded=encoded,
    )
    outputs = Outputs(input_files(model, [*(sources or ()), *filter(None, [calibrate])]), overwrite=overwrite)
    outputs.claim(json_file, plot=plot)
    keys = {
        "sample": sources,
        "topology": topology,
        "limits": None if max_batch is None else {"max_batch": max_batch},
    }
    bench = Bench(grid, read_photos(sources or ()), {key: value for key, value in keys.items() if value})
    if model is None:
        runs = iter([bench.server(cast(str, url), name, metrics)])
    elif precisions:
        runs = bench.precisions(model, precisions, calibrate)
    else:
        runs = iter([bench.folder(Path(model), name) if _is_built(model) else bench.model(model)])
    _report(bench, runs, outputs, json_file, plot)


def _report(
    bench: "Bench",
    measuring: Iterator["Run"],
    outputs: Outputs,
    json_file: Path | None,
    plot_file: Path | None,
) -> None:
    from boxcar_cli.tools.bench.tables import as_json, comparison_of, tables_of

    console, runs = Console(stderr=json_file == STDOUT), []
    for run in measuring:
        runs.append(run)
        console.print(*tables_of(run), sep="\n")
    console.print(*comparison_of(runs), sep="\n")
    if json_file:
        outputs.write(json_file, json.dumps(as_json(runs, bench.grid, bench.photos), indent=2) + "\n")
    if plot_file and (measured := [run for run in runs if run.points]):
        from boxcar_cli.tools.bench.plot import plot

        outputs.write(plot_file, plot(measured, plot_file.suffix.lower()[1:]))
    if failures := [f"{run.label} failed: {run.error}" for run in runs if run.error]:
        raise BoxcarError("\n".join(failures))


def _check_target(
    model: str | None, url: str | None, metrics: str | None, building: Sequence[object]
) -> None:
    check_one_target(model, url)
    if metrics is not None and url is None:
        raise InvalidInputError("--metrics goes with --url; with --model they are read anyway")
    if any(value is not None for value in building) and (model is None or _is_built(model)):
        raise InvalidInputError(
            "--precision, --calibrate, --topology and --max-batch need a model to build: "
            "give --model with its file or its boxcar.yaml"
        )


def _counts(flag: str, text: str | None) -> list[int]:
    words = _words(text)
    if not all(word.isdecimal() and len(word) < 9 and 0 < int(word) <= MOST_IN_FLIGHT for word in words):
        raise InvalidInputError(f"{flag} takes numbers from 1 to {MOST_IN_FLIGHT}, such as 1,8, not {text!r}")
    return [int(word) for word in words]


def _precisions(text: str | None, calibrate: str | None) -> list[str]:
    from boxcar_server.spec import EIGHT_BIT, Precision

    words, known = _words(text), get_args(Precision)
    if not set(words) <= set(known):
        raise InvalidInputError(f"--precision takes some of {', '.join(known)}, not {text!r}")
    if calibrate is not None and not set(words) & set(EIGHT_BIT):
        raise InvalidInputError("--calibrate goes with int8 or fp8, as in --precision fp16,int8")
    return words


def _words(text: str | None) -> list[str]:
    return list(dict.fromkeys((text or "").lower().replace(",", " ").split()))


def _is_built(model: str) -> bool:
    from boxcar_build.importers.hub import is_repository  # A plain install is the client alone.

    return is_repository(model)
