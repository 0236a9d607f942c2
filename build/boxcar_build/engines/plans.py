"""Plans are disposable: they come from the cache or are built again, when building and when serving."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.engines import stamps
from boxcar_build.engines.backends import gpu_obstacle, plan_mismatch
from boxcar_build.progress import working
from boxcar_server import tensorrt_api
from boxcar_server.spec import EIGHT_BIT, SPEC_FILE, Spec
from boxcar_server.spec.file import write_spec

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


def with_plans(spec: Spec, graphs: Mapping[str, bytes]) -> tuple[Spec, dict[str, bytes]]:
    """The spec as it will be served and, by name, the files that go beside its graphs."""
    files: dict[str, bytes] = {}
    if spec.device == "cpu":
        return spec, files
    if obstacle := plan_obstacle(spec):
        log.info("engine: left for boxcar serve to build, because %s", obstacle)
        return spec, files
    for network, graph in graphs.items():
        files |= plan_files(spec, network, graph)
    return spec, files


def fresh_plans(folder: Path, spec: Spec) -> tuple[Spec, dict[str, bytes]]:
    """The spec as it can be served here and, by name, the files that replace stale ones in `folder`."""
    files: dict[str, bytes] = {}
    if spec.device == "gpu":
        for network in spec.networks:
            files |= _replacements(folder, network, spec)
    return spec, files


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
        command = [sys.executable, "-m", "boxcar_build.engines.builder", name, network]
        run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if run.returncode:
            said = run.stdout.decode(errors="replace").strip()[-3000:]
            if run.returncode < 0 and spec.precision in EIGHT_BIT:
                said += (
                    f"\nThis TensorRT may lack {spec.precision} on this GPU: build the float model in fp16."
                )
            raise BoxcarError(f"the engine for {network} did not build (status {run.returncode}):\n{said}")
        return {suffix: (folder / f"{network}{suffix}").read_bytes() for suffix in suffixes}
