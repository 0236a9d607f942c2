"""`boxcar serve`."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from boxcar.transport.address import KEY_VARIABLE


def command(
    source: Annotated[
        str,
        typer.Argument(metavar="DIR_OR_MODEL", help="A Triton model repository, or a model to build first."),
    ],
    triton_flags: Annotated[
        list[str] | None, typer.Argument(metavar="[-- TRITON_FLAGS]", help="Passed on to tritonserver.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    grpc_port: Annotated[int, typer.Option(help="0 picks a free port, as for the other ports.")] = 8001,
    http_port: Annotated[int, typer.Option(help="For Triton's HTTP protocol and health checks.")] = 8000,
    metrics_port: Annotated[int, typer.Option(help="For Prometheus.")] = 8002,
    web_port: Annotated[
        int | None, typer.Option(help="Also serve a page and POST /detect, for browsers and curl.")
    ] = None,
    allow_origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin",
            metavar="ORIGIN",
            help="Let this site's pages call the web port, as in https://app.example.com. Repeatable.",
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Put rebuilt, added and removed detectors live, with no restart.")
    ] = False,
    api_key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Require the key in this file. BOXCAR_API_KEY does the same.",
        ),
    ] = None,
    grpc_tls: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A folder with tls.crt and tls.key, or one PEM file with both."),
    ] = None,
    open_endpoints: Annotated[
        list[str] | None,
        typer.Option(
            "--open",
            metavar="GROUP",
            help="Open trace or logging, or beyond loopback model-control or shared-memory. Repeatable.",
        ),
    ] = None,
    drain_seconds: Annotated[
        int, typer.Option(min=0, help="How long accepted requests get to finish after Ctrl-C or SIGTERM.")
    ] = 10,
) -> None:
    """Serve on Triton until Ctrl-C or SIGTERM."""
    from boxcar_build import serve

    if any(flag.startswith("--log-") for flag in triton_flags or ()):
        logging.getLogger("boxcar_build.serving").setLevel(logging.DEBUG)
    key = api_key_file.read_text("utf-8-sig", "replace").strip() if api_key_file else None
    guarded = key is not None or KEY_VARIABLE in os.environ
    serving = serve(
        source,
        host=host,
        grpc_port=grpc_port,
        http_port=http_port,
        metrics_port=metrics_port,
        web_port=web_port,
        allow_origins=allow_origins or (),
        watch=watch,
        api_key=key,
        grpc_tls=grpc_tls,
        open_endpoints=open_endpoints or (),
        drain_s=drain_seconds,
        triton_flags=triton_flags or (),
    )
    with contextlib.suppress(KeyboardInterrupt), serving as server:
        served = ", ".join(f"{spec.name} on the {spec.device.upper()}" for spec in server.detectors)
        web = f"  web      {server.web_url}\n" if server.web_url else ""
        try:
            typer.echo(
                f"Serving {served or source} at {host}{', behind an API key' * guarded}\n"
                f"{web}"
                f"  gRPC     {server.grpc_url}\n"
                f"  HTTP     {server.http_url}\n"
                f"  metrics  {server.metrics_url}"
            )
            server.wait()
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):  # a closed terminal must not cut the drain short
                typer.echo("Finishing accepted requests. Press Ctrl-C again to stop at once.", err=True)
            server.stop(drain_s=drain_seconds)
        finally:
            server.stop()  # or leaving the block would start another drain
