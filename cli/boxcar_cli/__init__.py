"""The `boxcar` command. Each verb is the function `command` of the module with its name."""

import importlib
import logging
import signal
import sys

import typer

from boxcar import BoxcarError

VERBS = ("demo", "build", "serve", "detect", "eval", "verify", "doctor", "bench")


def main() -> None:
    app = typer.Typer(
        help="Serve object detectors on NVIDIA Triton.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for verb in [verb for verb in VERBS if verb in sys.argv[1:2]] or VERBS:
        app.command(verb)(importlib.import_module(f"boxcar_cli.{verb}").command)
    _show_account()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    try:
        app()
    except (BoxcarError, OSError) as error:
        sys.exit(f"boxcar: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"boxcar: this command needs {error.name}. Install boxcar-triton with its [server] extra.")


class _Account(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _show_account() -> None:
    """What a build reads, assumes and chooses goes to stderr, whichever verb asked for it."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Account())
    logger = logging.getLogger("boxcar_build")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
