"""The record beside a plan of all that went into it."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.engines import hardware
from boxcar_build.engines.proof.verdict import Verdict
from boxcar_server import tensorrt_api
from boxcar_server.spec import Spec

SUFFIX = ".plan.json"
NONE = "none"


class Stamp(BaseModel, frozen=True):
    tensorrt: str
    gpu: str
    precision: str
    max_batch: int
    """The largest that the engine runs."""
    backend: str
    graph: str
    """The digest of the ONNX file, which holds the weights and the shapes."""
    plan: str = ""
    """The digest of the plan itself."""
    verdict: Verdict | None = None


def wanted_stamp(spec: Spec, graph_digest: str) -> Stamp:
    """What a plan built here and now would record."""
    module = tensorrt_api.installed_module()
    return Stamp(
        tensorrt=f"{module.removesuffix('_bindings')} {tensorrt_api.tensorrt().__version__}"
        if module
        else NONE,
        gpu=_serving_gpu(spec),
        precision=spec.precision,
        max_batch=spec.limits.pooled_batch,
        backend=spec.backend,
        graph=graph_digest,
    )


def staleness(folder: Path, network: str, spec: Spec) -> str | None:
    """Why the network's plan cannot be used here, with both values; None if it can."""
    graph, plan = folder / f"{network}.onnx", folder / f"{network}.plan"
    if not plan.is_file():
        return "there is no plan yet"
    try:
        recorded = Stamp.model_validate_json((folder / f"{network}{SUFFIX}").read_bytes())
    except (FileNotFoundError, ValidationError):
        return "the plan has no record of what built it"
    wanted = wanted_stamp(spec, cache.file_digest(graph) if graph.is_file() else recorded.graph)
    changes = [
        f"{label} {getattr(recorded, field)}, but here it is {getattr(wanted, field)}"
        for field, label in _NAMED_FIELDS.items()
        if getattr(recorded, field) != getattr(wanted, field)
    ]
    if changes:
        return "the plan was built " + "; and ".join(changes)
    if recorded.graph != wanted.graph:
        return "the plan was built from another graph"
    if recorded.plan != cache.file_digest(plan):
        return "the plan is damaged"
    if recorded.verdict is None and graph.is_file():
        return "the plan has not been proved"
    return None


_NAMED_FIELDS = {
    "tensorrt": "with TensorRT version",
    "gpu": "on the GPU",
    "precision": "in precision",
    "max_batch": "for batches up to",
    "backend": "for the backend",
}


def _serving_gpu(spec: Spec) -> str:
    if not hardware.gpus():
        return NONE
    kinds = sorted(set(map(str, hardware.serving_gpus(spec))))
    if len(kinds) > 1:
        raise BoxcarError(f"one plan cannot serve both {' and '.join(kinds)}: list one kind in serving.gpus")
    return kinds[0]
