"""Running the `boxcar` command, and outside programs."""

import contextlib
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import typer

from support import lacking

FREE_PORTS = ("--grpc-port=0", "--http-port=0", "--metrics-port=0")


def boxcar(*arguments):
    return [sys.executable, "-m", "boxcar_cli", *map(str, arguments)]


def run_boxcar(*arguments, **options):
    return subprocess.run(boxcar(*arguments), capture_output=True, text=True, **options)


def verb(name):
    """The parser of `boxcar NAME`."""
    app = typer.Typer(add_completion=False)
    app.command(name)(importlib.import_module(f"boxcar_cli.{name}").command)
    return typer.main.get_command(app)


def activated(**variables):
    """An environment in which `python` and `boxcar` are those under test."""
    environment = os.environ | variables
    return environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"}


@contextlib.contextmanager
def running(command, *, environment=(), **options):
    """A command that ends in `boxcar serve`, once it has printed its URLs."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=activated(**dict(environment)), **(pipes | options)) as process:
        try:
            printed = ""
            while "/metrics" not in printed:
                printed += (line := process.stdout.readline())
                assert line, (printed, process.communicate())
            *web_url, grpc_url, http_url, metrics_url = re.findall(r"\w+://\S+", printed)
            yield SimpleNamespace(
                process=process,
                printed=printed,
                web_url=next(iter(web_url), None),
                grpc_url=grpc_url,
                http_url=http_url,
                metrics_url=metrics_url,
            )
        finally:
            process.kill()


def tool(name):
    return shutil.which(name) or lacking("DEPLOY_TOOLS", f"needs {name}, which .ci/deploy-tools installs")


def run_tool(name, *arguments, **options):
    done = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_certificate(folder):
    """tls.crt and tls.key, self-signed for 127.0.0.1."""
    arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    arguments += " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    run_tool("openssl", *arguments.split(), cwd=folder)
