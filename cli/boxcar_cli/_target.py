"""`--model` or `--url`: the detector that a command talks to."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from boxcar import Client, InvalidInputError
from boxcar._wire import DEFAULT_NAME

ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="Serve this on loopback for the length of the command: an ONNX file, a boxcar.yaml, "
        "hf://owner/repo/file.onnx, torchvision:NAME or a built folder.",
    ),
]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="A running server, such as grpc://localhost:8001. Commas separate replicas.",
    ),
]
NameOption = Annotated[str, typer.Option("--name", metavar="NAME", help="The detector's name on the server.")]


@contextlib.contextmanager
def connect(model: str | None, url: str | None, name: str, **client_options: Any) -> Iterator[Client]:
    """A client of the server at `url`, or of one that serves `model` until the block ends."""
    with contextlib.ExitStack() as stack:
        if model is not None and url is None:
            from boxcar_build import serve  # a plain install is the client alone

            server = stack.enter_context(serve(model))
            url, name = server.grpc_url, _served_name([spec.name for spec in server.detectors], name)
        elif url is None or model is not None:
            raise InvalidInputError("give either --model MODEL, to serve it here, or --url URL, of a server")
        yield stack.enter_context(Client(url, name=name, **client_options))


def _served_name(names: Sequence[str], asked: str) -> str:
    """A spec file or a built folder names its own detector, and need not be told it again."""
    return names[0] if len(names) == 1 and asked == DEFAULT_NAME else asked
