"""Plans are disposable: they come from the cache or are built again, when building and when serving."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build import cache, stamps
from boxcar_build.backends import gpu_obstacle, plan_mismatch
from boxcar_build.progress import working
from boxcar_build.repository import detectors_in, network_folder
from boxcar_server import tensorrt_api
from boxcar_server.layout import SPEC_FILE
from boxcar_server.spec import EIGHT_BIT, Spec
from boxcar_server.spec_file import write_spec

log = logging.getLogger(__name__)


def plan_obstacle(spec: Spec) -> str | None:
    """Why this machine cannot build the spec's plans; None if it can."""
    obstacle = gpu_obstacle()
    if not obstacle and spec.backend == "tensorrt_plan" and (mismatch := plan_mismatch()):
        return f"{mismatch}: install Triton's own TensorRT, or build with --backend python"
    return obstacle


def plan_files(spec: Spec, network: str, graph: bytes) -> dict[str, bytes]:
    """By name, the files that go beside the network's graph."""
    stamp = stamps.wanted_stamp(spec, cache.digest(graph))
    key = cache.key_of("plan", stamp.model_dump())
    suffixes = (".plan", ".kernels") if tensorrt_api.is_rtx() else (".plan",)
    with cache.locked(key):
        files = {suffix: content for suffix in suffixes if (content := cache.load(key + suffix)) is not None}
        if len(files) == len(suffixes):
            log.info("engine: %s, from the cache", network)
        else:
            with working(f"engine: building {network} with {stamp.tensorrt} for {stamp.gpu}"):
                files = _build_in_own_process(spec, network, graph, suffixes)
            for suffix, content in files.items():
                cache.store(key + suffix, content)
    stamp = stamp.model_copy(update={"plan": cache.digest(files[".plan"])})
    files[stamps.SUFFIX] = stamp.model_dump_json(indent=2).encode()
    return {network + suffix: content for suffix, content in files.items()}


def refresh_plans(repository: Path, scratch: Path) -> Path:
    """The folder to serve, with every plan fresh: `repository` itself, or links to its files in `scratch`."""
    fresh = {
        network_folder(Path(), spec) / name: content
        for spec in detectors_in(repository)
        if spec.device == "gpu"
        for network in spec.networks
        for name, content in _replacements(network_folder(repository, spec), network, spec).items()
    }
    if not fresh:
        return repository
    mirror = scratch / "repository"
    _link_tree(repository.resolve(), mirror)
    for path, content in fresh.items():
        (mirror / path).unlink(missing_ok=True)
        (mirror / path).write_bytes(content)
    return mirror


def _replacements(folder: Path, network: str, spec: Spec) -> dict[str, bytes]:
    reason = stamps.staleness(folder, network, spec)
    if reason is None:
        return {}
    graph = folder / f"{network}.onnx"
    obstacle = plan_obstacle(spec) if graph.is_file() else f"{graph} is missing: run boxcar build again"
    if obstacle:
        raise BoxcarError(f"{spec.name} is built for a GPU and {reason}. It cannot be rebuilt, as {obstacle}")
    log.info("engine: %s of %s: %s", network, spec.name, reason)
    return plan_files(spec, network, graph.read_bytes())


def _link_tree(source: Path, mirror: Path) -> None:
    """Unlike `shutil.copytree`, this leaves the folders of a read-only source writable."""
    mirror.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _link_tree(path, mirror / path.name)
        else:
            (mirror / path.name).symlink_to(path)


def _build_in_own_process(
    spec: Spec, network: str, graph: bytes, suffixes: tuple[str, ...]
) -> dict[str, bytes]:
    """So Ctrl-C can stop the builder, and a command that goes on to serve keeps none of its GPU memory."""
    gpu = spec.serving.gpus[0]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": visible.split(",")[gpu] if visible else str(gpu)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_spec(spec, folder / SPEC_FILE)
        (folder / f"{network}.onnx").write_bytes(graph)
        command = [sys.executable, "-m", "boxcar_build.engines", name, network]
        run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if run.returncode:
            said = run.stdout.decode(errors="replace").strip()[-3000:]
            if run.returncode < 0 and spec.precision in EIGHT_BIT:
                said += (
                    f"\nThis TensorRT may lack {spec.precision} on this GPU: build the float model in fp16."
                )
            raise BoxcarError(f"the engine for {network} did not build (status {run.returncode}):\n{said}")
        return {suffix: (folder / f"{network}{suffix}").read_bytes() for suffix in suffixes}
