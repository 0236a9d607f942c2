"""What only a repository that Boxcar built can be checked for: its files against its spec."""

from collections.abc import Iterator

from boxcar import BoxcarError
from boxcar_build.engines import stamps
from boxcar_build.engines.plans import plan_obstacle
from boxcar_build.repository.folders import build_command, edited_keys, network_folder, owner_of
from boxcar_build.repository.step_configs import THREAD_AN_INSTANCE, cuda_pool_bytes
from boxcar_cli.tools.doctor.ensembles import DEFAULT_POOL_BYTES, NO_PINNED_POOL
from boxcar_cli.tools.doctor.findings import Finding, mebibytes
from boxcar_cli.tools.doctor.models import Model
from boxcar_cli.tools.doctor.network_files import read_onnx
from boxcar_cli.tools.doctor.networks import check_batch
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec


def check_built_model(model: Model) -> Iterator[Finding]:
    owner = owner_of(model.folder)
    if owner is None:
        return
    spec_file = model.folder.parent / owner / SPEC_FILE
    rebuild = f"run: {build_command(spec_file, model.folder.parent)}"
    try:
        spec = read_spec(spec_file)
        yield from _against_spec(model, spec, rebuild)
        if model.name == spec.name:
            yield from _flags(spec)
        if model.version == network_folder(model.folder.parent, spec):
            yield from (finding for name in spec.networks for finding in _network(model, spec, name))
    except (BoxcarError, OSError) as error:
        yield Finding("error", owner, str(error), "build the detector again")


def _against_spec(model: Model, spec: Spec, rebuild: str) -> Iterator[Finding]:
    if model.config.max_batch_size != spec.limits.max_batch:
        yield Finding(
            "error" if model.config.max_batch_size > spec.limits.max_batch else "warning",
            model.name,
            f"max_batch_size is {model.config.max_batch_size}, but limits.max_batch in {SPEC_FILE}, which "
            f"sizes the engine and the buffers, is {spec.limits.max_batch}",
            f"set it in {SPEC_FILE} alone, and {rebuild}",
        )
    copy = model.version / SPEC_FILE
    if copy.exists() and (edited := edited_keys(spec, read_spec(copy))):
        yield Finding("warning", spec.name, f"{SPEC_FILE} has changed in {', '.join(edited)}", rebuild)
    if model.backend == "python" and not (model.version / "model.py").exists():
        yield Finding("error", model.name, "its model.py is missing", rebuild)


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
