"""From a repository or a model file to a running server."""

import contextlib
import logging
import os
import shlex
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from boxcar import BoxcarError, InvalidInputError
from boxcar.transport.address import KEY_VARIABLE
from boxcar_build.cache import cache_dir
from boxcar_build.repository.commits import settled
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import (
    build_command,
    detectors_in,
    edited_keys,
    model_folders,
    owner_of,
)
from boxcar_build.serving.access import plan_access
from boxcar_build.serving.endpoints import reserve
from boxcar_build.serving.flags import MIB, check_extra_flags, tuning_flags, watching_flags
from boxcar_build.serving.live import Generation, Live, freeze, generation_tag
from boxcar_build.serving.process import finally_run
from boxcar_build.serving.server import Server
from boxcar_build.serving.supervisor import Launch, Supervisor
from boxcar_build.serving.watch.source import open_source
from boxcar_build.serving.watch.swapping import Swapper
from boxcar_build.serving.watch.watcher import put_changes_live, report_changes
from boxcar_build.serving.web.front import Front
from boxcar_build.serving.web.origins import parse_origin
from boxcar_build.serving.web.settings import settings_for
from boxcar_build.tritonserver import Triton, find_triton
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec

_CATALOG = "catalog.json"

log = logging.getLogger(__name__)


@contextlib.contextmanager
def serve(
    repository_or_model: str | os.PathLike[str],
    *,
    sample: Sequence[str] = (),
    host: str = "127.0.0.1",
    grpc_port: int = 0,
    http_port: int = 0,
    metrics_port: int = 0,
    web_port: int | None = None,
    allow_origins: Collection[str] = (),
    watch: bool = False,
    api_key: str | None = None,
    grpc_tls: str | os.PathLike[str] | None = None,
    open_endpoints: Collection[str] = (),
    drain_s: int = 0,
    triton_flags: Sequence[str] = (),
) -> Iterator[Server]:
    """Run Triton for the length of the block, on any model repository or on a model built for the occasion.

    The repository may be read-only. Port 0 asks for a free port. Leaving the block gives accepted requests
    up to `drain_s` to finish. `sample` names pictures or videos for the build. The other options are those
    of `boxcar serve`.
    """
    triton = find_triton()
    triton.check_numpy()
    check_extra_flags(triton, triton_flags, watch=watch)
    origins = list(map(parse_origin, [allow_origins] if isinstance(allow_origins, str) else allow_origins))
    if origins and web_port is None:
        raise InvalidInputError("--allow-origin applies to the web front; give --web-port too")
    with contextlib.ExitStack() as stack:
        ports = {"grpc": grpc_port, "http": http_port, "metrics": metrics_port}
        endpoints = stack.enter_context(reserve(host, **ports, web=web_port))
        tls = None if grpc_tls is None else Path(grpc_tls)
        loopback = endpoints.address.is_loopback
        if api_key is None and KEY_VARIABLE in os.environ:
            api_key = os.environ[KEY_VARIABLE].strip()
        access = plan_access(loopback=loopback, opened=open_endpoints, api_key=api_key, tls=tls, watch=watch)
        scratch = _scratch_folder()
        stack.enter_context(finally_run('rm -rf "$1"', scratch))
        watched = open_source(repository_or_model, scratch / "built", sample, must_be_local=watch)
        shares_memory = access.shares_memory(triton_flags)
        live = _derive(triton, watched.repository, scratch, by_reference=shares_memory, watch=watch)
        specs = [generation.spec for generation in live.detectors.values()]
        alone = all(map(owner_of, model_folders(live.repository)))
        command = [
            str(triton.binary),
            f"--model-repository={live.repository}",
            f"--backend-directory={triton.backend_directory(scratch)}",
            *tuning_flags(triton, specs, alone=alone, client_shm=shares_memory),
            *(watching_flags(triton) if watch else ()),
            *triton_flags,
            *(f"{name}={value}" for name, value in endpoints.flags().items()),
            *access.flags(),
            f"--exit-timeout-secs={drain_s or 30}",
        ]
        front = None
        if web_port is not None:
            front = Front(settings_for(endpoints, access, scratch / _CATALOG, origins), endpoints, scratch)

        def follow(supervisor: Supervisor) -> None:
            if watch:
                swapper = Swapper(supervisor, scratch / "staged", by_reference=shares_memory)
                put_changes_live(watched, supervisor, swapper)
            else:
                report_changes(watched, supervisor)

        log_path = scratch / "triton.log"
        launch = Launch(command, _environment(triton), endpoints, access, log_path, live, front, watch)
        server = Server(launch, follow)
        stack.callback(server.stop, drain_s=drain_s)
        yield server


def _scratch_folder() -> Path:
    """Triton hands its paths to a shell unquoted, so it gets only paths in here, which need no quotes."""
    parent = tempfile.gettempdir()
    return Path(tempfile.mkdtemp(prefix="boxcar-", dir=parent if shlex.quote(parent) == parent else "/tmp"))


def _derive(triton: Triton, source: Path, scratch: Path, *, by_reference: bool, watch: bool) -> Live:
    (scratch / "fresh").mkdir()
    with settled(source):
        specs, tag = detectors_in(source), generation_tag(1) if watch else ""
        _check_backends(triton, specs)
        _warn_of_edits(source, specs)
        derived = derive(source, scratch / "fresh", by_reference=by_reference, generation=tag)
    repository = _linked(derived, scratch / "models", writable=watch and derived == source)
    detectors = [Generation.derived_in(repository, spec, tag) for spec in specs]
    for step in (step for generation in detectors for step in generation.steps if watch):
        freeze(repository / step)
    return Live(repository, detectors, scratch / _CATALOG)


def _check_backends(triton: Triton, specs: Sequence[Spec]) -> None:
    for spec in specs:
        if spec.backend == "tensorrt_plan" and "tensorrt" not in triton.backends:
            raise BoxcarError(
                f"{spec.name} is built for Triton's TensorRT backend, which this {triton} lacks. "
                "Serve it in NVIDIA's image, or build it again with --backend python."
            )


def _warn_of_edits(repository: Path, specs: Sequence[Spec]) -> None:
    for spec in specs:
        file = repository / spec.name / SPEC_FILE
        try:
            edited = edited_keys(read_spec(file), spec)
        except InvalidInputError as error:
            log.warning("%s", error)
        else:
            if edited:
                cure = build_command(file, repository)
                log.warning("%s has changed in %s. To serve that, run: %s", file, ", ".join(edited), cure)


def _linked(repository: Path, link: Path, *, writable: bool) -> Path:
    """Triton takes any folder for a model, .git too. Without such folders it may watch the real thing."""
    models = model_folders(repository)
    if not writable and len(models) == sum(path.is_dir() for path in repository.iterdir()):
        link.symlink_to(repository)
    else:
        link.mkdir()
        for model in models:
            (link / model.name).symlink_to(model)
    return link


def _environment(triton: Triton) -> dict[str, str]:
    defaults = {
        "CUPY_CACHE_DIR": str(cache_dir() / "cupy"),
        # A model process copies each input into new memory. Kept by malloc, it is not paged in afresh.
        "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
        "MALLOC_TRIM_THRESHOLD_": str(256 * MIB),
        # Each swap starts new threads. With an arena each, they would all keep what they once freed.
        "MALLOC_ARENA_MAX": "4",
        "OPENBLAS_NUM_THREADS": "1",
    }
    environment = defaults | triton.environment()
    environment.pop(KEY_VARIABLE, None)
    return environment
