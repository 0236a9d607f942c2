"""A whole verification: find or start the server, and see how far into it we can look."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from boxcar import Client, InvalidInputError
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.transport.address import parse_urls
from boxcar_build import build, serve
from boxcar_build.importers.hub import is_repository
from boxcar_build.progress import working
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import detectors_in, network_folder
from boxcar_build.repository.request import read_request, sample_for
from boxcar_build.samples import choose_files, read_samples, stock_photos
from boxcar_build.serving.choosing import choose_detector
from boxcar_cli.tools.verify.comparing import Served, compare
from boxcar_cli.tools.verify.original import original_of
from boxcar_cli.tools.verify.reference import Reference
from boxcar_cli.tools.verify.results import Report
from boxcar_cli.tools.verify.served import SLOW_FRAME_S, InProcess, Steps, Window
from boxcar_server.spec import SPEC_FILE
from boxcar_server.tensorrt_api import is_rtx

MOST_FRAMES = 32


def verify(
    model: str | os.PathLike[str],
    sources: Sequence[str] = (),
    *,
    url: str | None = None,
    name: str | None = None,
) -> Report:
    """Compare a model with the detector at `url`, or with one that is served for the purpose.

    `model` is what `build` takes, or a built repository, which is then served as it is.
    """
    files = choose_files(sources or stock_photos(), most=MOST_FRAMES)
    repository = Path(model).expanduser()
    is_built = is_repository(repository)
    if is_built:
        name = choose_detector(detectors_in(repository), name or DEFAULT_NAME, model).name
        model = repository / name / SPEC_FILE
    sample = () if is_built else sample_for(os.fspath(model), sources)
    request = read_request(model, {"sample": sample})
    name = name or request.asked.name
    with contextlib.ExitStack() as stack:
        scratch, built = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="boxcar-"))), None
        if url is None:
            if not is_built:
                build(model, repository := scratch / "built", name=name, sample=sample)
            repository = derive(repository, scratch)
            built = next(spec for spec in detectors_in(repository) if spec.name == name)
            url = stack.enter_context(serve(repository)).grpc_url
        address, *others = parse_urls(url)
        if others:
            raise InvalidInputError("verify looks into one server at a time: give one URL")
        client = stack.enter_context(
            Client(url, name=name, timeout_s=SLOW_FRAME_S, shrink=False, transport="raw")
        )
        reference = Reference(original_of(request), scratch, client.info)
        steps = stack.enter_context(contextlib.closing(Steps(address, name, client.info)))
        window: Window | None = steps if steps.can_be_called() else None
        if built and window is None:
            window = InProcess(built, network_folder(repository, built), reference)
        in_tf32 = built is not None and built.device == "gpu" and is_rtx()
        where = f"{name}, served on the {built.device.upper()}" if built else f"{name} at {address}"
        with working("comparing"):
            return compare(
                reference, Served(client, window, where, in_tf32), read_samples(files, most=MOST_FRAMES)
            )
