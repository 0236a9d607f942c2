"""`--model` or `--url`: the detector that a command talks to."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, cast

import typer

from boxcar import Client, InvalidInputError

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
NameOption = Annotated[
    str, typer.Option("--name", metavar="NAME", help="The detector, on a server or in a folder.")
]


@contextlib.contextmanager
def connect(
    model: str | None, url: str | None, name: str, *, sample: Sequence[str] = (), **client_options: Any
) -> Iterator[Client]:
    """A client of the server at `url`, or of one that serves `model` until the block ends.

    `sample` holds the command's own sources. A build of `model` may try itself on those that are on disk.
    """
    check_one_target(model, url)
    with contextlib.ExitStack() as stack:
        if model is not None:
            from boxcar_build import serve  # A plain install is the client alone.
            from boxcar_build.importers.hub import is_repository
            from boxcar_build.repository.request import sample_for
            from boxcar_build.serving.choosing import choose_detector

            is_built = is_repository(model)
            photos = () if is_built else sample_for(model, sample)
            server = stack.enter_context(serve(model, sample=photos) if photos else serve(model))
            spec = choose_detector(server.detectors, name, model) if is_built else server.detectors[0]
            url, name = server.grpc_url, spec.name
        yield stack.enter_context(Client(cast(str, url), name=name, **client_options))


def check_one_target(model: str | None, url: str | None) -> None:
    if (model is None) == (url is None):
        raise InvalidInputError("give either --model MODEL, to serve it here, or --url URL, of a server")
