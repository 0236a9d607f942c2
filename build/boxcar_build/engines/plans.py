"""Plans are disposable: they come from the cache or are built again, when building and when serving."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.engines import stamps
from boxcar_build.engines.backends import gpu_obstacle, plan_mismatch
from boxcar_build.engines.proof.photos import own_photos_key
from boxcar_build.engines.worker import EngineError, proved_files
from boxcar_build.progress import working
from boxcar_server.spec import EIGHT_BIT, Precision, Spec

log = logging.getLogger(__name__)

_REPLACED = "replaced.json"
"""In a cache entry: each precision that took the place of another, and why."""
_READING = {"family", "input", "head", "rcnn", "networks"}
"""The keys of a spec that say what the networks see and what their outputs mean."""


def plan_obstacle(spec: Spec) -> str | None:
    """Why this machine cannot build the spec's plans; None if it can."""
    obstacle = gpu_obstacle()
    if not obstacle and spec.backend == "tensorrt_plan" and (mismatch := plan_mismatch()):
        return f"{mismatch}: install Triton's own TensorRT, or build with --backend python"
    return obstacle


def with_plans(spec: Spec, graphs: Mapping[str, bytes], *, named: bool) -> tuple[Spec, dict[str, bytes]]:
    """The spec as it will be served and, by name, the files that go beside its graphs.

    Every plan has passed its proof. The precision changes only if the user has not `named` it.
    """
    if spec.device == "cpu":
        return spec, {}
    if obstacle := plan_obstacle(spec):
        log.info("engine: left for boxcar serve to build and prove, because %s", obstacle)
        return spec, {}
    wanted = {name: stamps.wanted_stamp(spec, cache.digest(graph)) for name, graph in graphs.items()}
    key = _key(spec, wanted, named)
    with cache.locked(key):
        if files := cache.load_files(key):
            log.info("engine: %s, from the cache", ", ".join(graphs))
        else:
            stamp = next(iter(wanted.values()))
            with working(f"engine: building {', '.join(graphs)} with {stamp.tensorrt} for {stamp.gpu}"):
                files = _in_first_precision_that_works(spec, graphs, named)
            cache.store_files(key, files)
    for precision, reason in json.loads(files.pop(_REPLACED)):
        log.info("precision: %s in place of %s, because %s", precision, spec.precision, reason)
        spec = spec.model_copy(update={"precision": precision})
    for name in graphs:
        _log_verdict(name, stamps.Stamp.model_validate_json(files[name + stamps.SUFFIX]))
    return spec, files


def fresh_plans(folder: Path, spec: Spec, *, named: bool) -> tuple[Spec, dict[str, bytes]]:
    """The spec as it can be served here and, by name, the files that replace stale ones in `folder`.

    An R-CNN's engines are proved together, so if one is stale all are replaced.
    """
    reasons = (stamps.staleness(folder, name, spec) for name in spec.networks if spec.device == "gpu")
    reason = next(filter(None, reasons), None)
    if reason is None:
        return spec, {}
    graphs = {name: folder / f"{name}.onnx" for name in spec.networks}
    missing = [graph for graph in graphs.values() if not graph.is_file()]
    if obstacle := f"{missing[0]} is missing: run boxcar build again" if missing else plan_obstacle(spec):
        raise BoxcarError(f"{spec.name} is built for a GPU and {reason}. It cannot be rebuilt, as {obstacle}")
    log.info("engine: of %s, %s", spec.name, reason)
    return with_plans(spec, {name: graph.read_bytes() for name, graph in graphs.items()}, named=named)


def _key(spec: Spec, wanted: Mapping[str, stamps.Stamp], named: bool) -> str:
    package = Path(__file__).parent
    return cache.key_of(
        "proved plans",
        {name: stamp.model_dump() for name, stamp in wanted.items()},
        spec.model_dump(mode="json", include=_READING),
        [named, own_photos_key(spec)],
        cache.code_digest([*package.rglob("*.py"), package.parent / "importers/onnx/dequantizing.py"]),
    )


def _in_first_precision_that_works(spec: Spec, graphs: Mapping[str, bytes], named: bool) -> dict[str, bytes]:
    replaced: list[tuple[Precision, str]] = []
    while True:
        try:
            return proved_files(spec, graphs) | {_REPLACED: json.dumps(replaced).encode()}
        except EngineError as error:
            wider = _wider(spec.precision, error)
            if wider is None or named:
                raise BoxcarError(_refusal(spec, error, wider)) from error
            replaced.append((wider, str(error)))
            spec = spec.model_copy(update={"precision": wider})


def _wider(precision: Precision, error: EngineError) -> Precision | None:
    """A GPU that is full for now says nothing of a precision, and the choice would be cached."""
    if precision == "fp32" or re.search("out ?of ?memory", error.log, re.IGNORECASE):
        return None
    return "fp16" if precision in EIGHT_BIT else "fp32"


def _refusal(spec: Spec, error: EngineError, wider: Precision | None) -> str:
    cure = (
        f"Give --precision {wider}" if wider else "Try a free GPU or another TensorRT, or give --device cpu"
    )
    said = f"\nThe builder said:\n{error.log}" if error.log and not error.disproved else ""
    return f"{spec.name} cannot be served in {spec.precision} on this GPU: {error}. {cure}.{said}"


def _log_verdict(network: str, stamp: stamps.Stamp) -> None:
    verdict = stamp.verdict
    assert verdict
    if verdict.dequantized:
        log.info("engine: the quantised layers of %s were turned back into float", network)
        log.info("proof: %s beside the quantised graph: %s", network, verdict.dequantized)
    if verdict.widened:
        why = f"otherwise {verdict.rejected[-1]}" if verdict.rejected else "their values could overflow FP16"
        log.info("engine: %s keeps %s in FP32, because %s", network, verdict.widened, why)
    log.info("proof: %s beside onnxruntime: %s", network, verdict.margins)
