"""The `boxcar` command. Each verb is the function `command` of the module with its name."""

import contextlib
import importlib
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from boxcar import BoxcarError

VERBS = ("demo", "build", "serve", "detect", "eval", "verify", "doctor", "bench")


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log repeats, at each try, what our error says
    try:
        _run()
    except KeyboardInterrupt:  # while the verb's module loads
        sys.exit(130)
    except BoxcarError as error:
        sys.exit(f"boxcar: {error}")
    except OSError as error:
        sys.exit(f"boxcar: {error.filename}: {error.strerror}" if error.filename else f"boxcar: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"boxcar: this command needs the server's packages: install boxcar-triton[server] ({error})")


def _run() -> None:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for verb in [verb for verb in VERBS if verb in sys.argv[1:2]] or VERBS:
        app.command(verb)(importlib.import_module(f"boxcar_cli.{verb}").command)
    for logger, level in (("boxcar_build", logging.INFO), ("boxcar", logging.WARNING)):
        logging.getLogger(logger).addHandler(_Account())
        logging.getLogger(logger).setLevel(level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    app()


def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Serve object detectors on NVIDIA Triton."""
    if version:
        from importlib import metadata

        print(f"boxcar {metadata.version('boxcar-triton')}")
        raise typer.Exit


class _Account(logging.Handler):
    """What a build chooses and what a stream meets. A live display swaps `sys.stderr` to stay below it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a closed terminal must not stop a server
            print(level + record.getMessage(), file=sys.stderr, flush=True)
