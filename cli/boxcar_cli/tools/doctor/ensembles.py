"""The wiring of an ensemble: names, types, shapes and batch sizes between its steps."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from boxcar_build.repository.folders import owner_of
from boxcar_cli.tools.doctor.findings import Finding, mebibytes
from boxcar_cli.tools.doctor.models import Model
from boxcar_cli.tools.doctor.network_files import Port

DEFAULT_POOL_BYTES = 64 << 20
NO_PINNED_POOL = "--pinned-memory-pool-byte-size=0"
"""The Python backend loses a GPU output that overflows into pinned memory, but not into plain memory."""


class End(NamedTuple):
    """Where one of the ensemble's tensors starts or ends."""

    tensor: str
    model: Model
    name: str
    port: Port | None
    """None if the model does not say."""

    def __str__(self) -> str:
        return f"{self.model.name}'s {self.name}"


def check_ensemble(ensemble: Model, models: Mapping[str, Model | None]) -> Iterator[Finding]:
    sources = [End(name, ensemble, name, port) for name, port in ensemble.inputs.items()]
    sinks = [End(name, ensemble, name, port) for name, port in ensemble.outputs.items()]
    steps = ensemble.config.ensemble_scheduling.step
    for step in steps:
        if model := models.get(step.model_name):
            yield from _step(ensemble, step, model)
            sinks += _ends(step.input_map, model, model.inputs)
            sources += _ends(step.output_map, model, model.outputs)
        elif step.model_name not in models:
            text = f"a step runs {step.model_name}, and the repository has {', '.join(models)}"
            yield Finding("error", ensemble.name, text, "correct model_name, or add that model")
    if all(models.get(step.model_name) for step in steps):
        yield from _wires(ensemble, sources, sinks)
        yield from _pool(ensemble, sources)


def _ends(mapping: Mapping[str, str], model: Model, ports: Mapping[str, Port]) -> list[End]:
    return [End(tensor, model, name, ports.get(name)) for name, tensor in sorted(mapping.items())]


def _step(ensemble: Model, step: Any, model: Model) -> Iterator[Finding]:
    wanted, limit = ensemble.config.max_batch_size, model.config.max_batch_size
    if 0 < limit < wanted:
        text = f"max_batch_size is {wanted}, but that of its step {model.name} is {limit}"
        cure = f"lower the ensemble's to {limit}, or build the step for {wanted}"
        yield Finding("error", ensemble.name, text, cure)
    fixed = [port for port in model.inputs.values() if not limit and port.shape and port.shape[0] > 0]
    if fixed and wanted > fixed[0].shape[0]:
        text = f"max_batch_size is {wanted}, but its step {model.name} is fixed at batch {fixed[0].shape[0]}"
        yield Finding("error", ensemble.name, text, "export the step with a varying first axis")
    for side, mapped, ports in (
        ("input", step.input_map, model.inputs),
        ("output", step.output_map, model.outputs),
    ):
        for name in sorted(set(mapped) - set(ports)) if ports else ():
            text = f"it maps the {side} {name} of {model.name}, which has {', '.join(ports)}"
            yield Finding("error", ensemble.name, text, f"correct the key in {side}_map")
    for tensor in model.config.input:
        if not tensor.optional and tensor.name not in step.input_map:
            given = ", ".join(sorted(step.input_map))
            text = f"{model.name} needs the input {tensor.name}, and is given {given}"
            yield Finding("error", ensemble.name, text, "add it to input_map")


def _wires(ensemble: Model, sources: list[End], sinks: list[End]) -> Iterator[Finding]:
    by_tensor = {source.tensor: source for source in sources}
    for sink in sinks:
        source = by_tensor.get(sink.tensor)
        if source is None:
            text = f"{sink} reads {sink.tensor}, which nothing writes; there are {', '.join(by_tensor)}"
            yield Finding("error", ensemble.name, text, "use one name in output_map and input_map")
        elif source.port is None or sink.port is None:
            continue
        elif source.port.dtype != sink.port.dtype:
            text = f"{source} is {source.port.dtype}, but is wired to {sink}, which is {sink.port.dtype}"
            yield Finding("error", ensemble.name, text, "give both ends one data_type")
        elif not source.port.fits(sink.port):
            text = f"{source} is {source.port.axes}, but is wired to {sink}, which is {sink.port.axes}"
            cure = "give both ends one shape. To serve [B] as [B,1], set dims: [1], reshape: { shape: [] }"
            yield Finding("error", ensemble.name, text, cure)
    for name in sorted(set(ensemble.inputs) - {sink.tensor for sink in sinks}):
        yield Finding("error", ensemble.name, f"no step reads its input {name}", "map it, or remove it")


def _pool(ensemble: Model, sources: list[End]) -> Iterator[Finding]:
    """Tensors between steps on a GPU come from one pool, for requests at work and queued alike."""
    if owner_of(ensemble.folder):
        return  # `check_built_model` gives the exact figure
    batch = max(1, ensemble.config.max_batch_size)
    ports = [end.port for end in sources if end.port and end.model is not ensemble and _on_gpu(end.model)]
    needed = 2 * sum(_bytes(port, batch) for port in ports)
    if needed > DEFAULT_POOL_BYTES:
        yield Finding(
            "warning",
            ensemble.name,
            f"two batches of {batch} in flight take {mebibytes(needed)} of the CUDA pool, which by default "
            f"is {mebibytes(DEFAULT_POOL_BYTES)}. Past that, a Python step's outputs can be lost",
            f"start Triton with --cuda-memory-pool-byte-size=0:{2 * needed} {NO_PINNED_POOL}",
        )


def _on_gpu(model: Model) -> bool:
    kinds = {group.kind for group in model.config.instance_group}
    return ModelInstanceGroup.KIND_GPU in kinds or (
        not kinds and model.backend in ("tensorrt", "onnxruntime")
    )


def _bytes(port: Port, batch: int) -> int:
    """At least: a varying axis other than the batch counts as 1."""
    bits = int("".join(filter(str.isdigit, port.dtype)) or 8)
    return abs(math.prod(port.shape)) * (batch if port.shape[:1] == (-1,) else 1) * bits // 8
