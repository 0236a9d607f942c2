"""What only a repository that Boxcar built can be checked for: its files against its spec."""

from collections.abc import Iterator
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build.engines import hardware, stamps
from boxcar_build.engines.plans import plan_obstacle
from boxcar_build.repository.checksums import changed_configs
from boxcar_build.repository.folders import build_command, built_spec, edited_keys, network_folder, owner_of
from boxcar_build.repository.step_configs import THREAD_AN_INSTANCE, cuda_pool_bytes
from boxcar_cli.tools.doctor.ensembles import DEFAULT_POOL_BYTES, NO_PINNED_POOL
from boxcar_cli.tools.doctor.findings import Finding, mebibytes
from boxcar_cli.tools.doctor.models import Model
from boxcar_cli.tools.doctor.network_files import read_onnx
from boxcar_cli.tools.doctor.networks import check_batch
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec


def check_built_model(model: Model) -> Iterator[Finding]:
    owner, repository = owner_of(model.folder), model.folder.parent
    if owner is None:
        return
    rebuild = f"run: {build_command(repository / owner / SPEC_FILE, repository)}"
    try:
        spec = built_spec(repository / owner)
        if spec is None:
            yield Finding("error", owner, "its folder or its config is missing", "build the detector again")
            return
        yield from _against_spec(model, spec, rebuild)
        if model.name == spec.name:
            yield from _changes(model.folder, spec, rebuild)
            yield from _flags(spec)
        if model.version == network_folder(repository, spec):
            yield from (finding for name in spec.networks for finding in _network(model, spec, name))
    except (BoxcarError, OSError) as error:
        yield Finding("error", owner, str(error), "build the detector again")


def _against_spec(model: Model, spec: Spec, rebuild: str) -> Iterator[Finding]:
    is_step = model.backend != "ensemble"
    batch = spec.limits.pooled_batch if is_step else spec.limits.max_batch
    if model.config.max_batch_size != batch:
        key = "max_batch" if batch == spec.limits.max_batch else "engine_batch"
        yield Finding(
            "error" if model.config.max_batch_size > batch else "warning",
            model.name,
            f"max_batch_size is {model.config.max_batch_size}, but limits.{key} in {SPEC_FILE}, which "
            f"sizes the engine and the buffers, is {batch}",
            f"set it in {SPEC_FILE} alone, and {rebuild} --overwrite",
        )
    if model.backend == "python" and not (model.version / "model.py").exists():
        yield Finding("error", model.name, "its model.py is missing", rebuild)


def _changes(folder: Path, spec: Spec, rebuild: str) -> Iterator[Finding]:
    """What differs between the detector as it was built, and its files or this machine."""
    if edited := edited_keys(read_spec(folder / SPEC_FILE), spec):
        yield Finding("warning", spec.name, f"{SPEC_FILE} has changed in {', '.join(edited)}", rebuild)
    for config in changed_configs(folder.parent, spec.name):
        text = f"{config.name} was edited, but boxcar serve derives its own from the spec"
        cure = f"make the change in {SPEC_FILE}, and {rebuild} --overwrite"
        yield Finding("warning", config.parent.name, text, cure)
    if spec.device == "gpu" and spec.topology == "ensemble" and (obstacle := hardware.cuda_ipc_obstacle()):
        yield Finding("error", spec.name, f"it is an ensemble, and {obstacle}", f"{rebuild} --topology fused")


def _flags(spec: Spec) -> Iterator[Finding]:
    if spec.backend == "tensorrt_plan":
        text = "by default its plan's instances share a thread, and a request can then stay queued for 0.5 s"
        cure = f"boxcar serve prevents it. If you start Triton yourself, pass {THREAD_AN_INSTANCE}"
        yield Finding("note", spec.name, text, cure)
    needed = cuda_pool_bytes(spec)
    if needed > DEFAULT_POOL_BYTES:
        flags = " ".join(f"--cuda-memory-pool-byte-size={gpu}:{needed}" for gpu in spec.serving.gpus)
        yield Finding(
            "note",
            spec.name,
            f"full queues take {mebibytes(needed)} of the CUDA pool, which by default is "
            f"{mebibytes(DEFAULT_POOL_BYTES)}",
            f"boxcar serve sizes it. If you start Triton yourself, pass {flags} {NO_PINNED_POOL}",
        )


def _network(model: Model, spec: Spec, name: str) -> Iterator[Finding]:
    graph = model.version / f"{name}.onnx"
    reason = stamps.staleness(model.version, name, spec) if spec.device == "gpu" else None
    if not graph.exists():
        if reason or spec.device == "cpu":
            yield Finding("error", model.name, f"{graph} is missing", "build it from the model file")
        return
    network = read_onnx(graph)
    if spec.networks[name].batches:
        yield from check_batch(model, network)
    if reason:
        obstacle = plan_obstacle(spec)
        cure = (
            f"boxcar serve builds it anew, but not here, as {obstacle}"
            if obstacle
            else "boxcar serve builds it anew"
        )
        yield Finding("warning", model.name, f"{name}: {reason}", cure)
