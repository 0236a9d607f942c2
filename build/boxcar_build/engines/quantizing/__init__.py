"""INT8 and FP8. The stored backbone holds Q/DQ nodes: the model file's own, or those that we calibrate.

onnx and onnxruntime are loaded only when they must run, as for the importers.
"""

import dataclasses
import importlib.metadata
import logging
from pathlib import Path

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.importers.cached import Graphs
from boxcar_build.progress import working
from boxcar_build.samples import choose_files, read_samples
from boxcar_server.spec import BACKBONE, EIGHT_BIT, Spec

log = logging.getLogger(__name__)

CALIBRATION_FRAMES = 128


def quantized(graphs: Graphs) -> Graphs:
    """The graphs with a backbone in the precision of their spec, or an error: never another precision."""
    spec, backbone = graphs.spec, graphs.serialized[BACKBONE]
    if fixed := _fixed_precision(backbone):
        if spec.precision not in EIGHT_BIT:
            log.info(
                "precision: %s, so the graph's %s layers are turned back into float", spec.precision, fixed
            )
            return dataclasses.replace(
                graphs, serialized={**graphs.serialized, BACKBONE: _in_float(backbone)}
            )
        if fixed != spec.precision:
            raise InvalidInputError(
                f"the model's Q/DQ nodes fix its precision at {fixed}, so it cannot be served in "
                f"{spec.precision}: leave out --precision, or start from the model before it was quantised"
            )
        log.info("precision: %s, with the scales that the graph already has", fixed)
        return graphs
    if spec.precision not in EIGHT_BIT:
        if spec.calibrate:
            log.warning("the calibration pictures are not used in %s, only in int8 or fp8", spec.precision)
        return graphs
    if not spec.calibrate:
        raise InvalidInputError(
            f"the model has no Q/DQ nodes, so {spec.precision} needs scales: give --calibrate DIR, "
            "a folder of pictures or videos like those that it will see"
        )
    calibrated = _calibrated(backbone, spec, spec.calibrate)
    return dataclasses.replace(graphs, serialized={**graphs.serialized, BACKBONE: calibrated})


def _fixed_precision(backbone: bytes) -> str:
    if b"DequantizeLinear" not in backbone:
        return ""
    key = cache.key_of("precision", cache.digest(backbone))
    if (known := cache.load(key)) is None:
        import onnx

        from boxcar_build.importers.onnx.operators import quantised_precision

        known = (quantised_precision(onnx.load_from_string(backbone)) or "").encode()
        cache.store(key, known)
    return known.decode()


def _in_float(backbone: bytes) -> bytes:
    import onnx

    from boxcar_build.importers.onnx.dequantizing import in_float

    return bytes(in_float(onnx.load_from_string(backbone)).SerializeToString())


def _calibrated(backbone: bytes, spec: Spec, source: str) -> bytes:
    files = choose_files([source], most=CALIBRATION_FRAMES)
    key = cache.key_of(
        "calibration",
        [cache.digest(backbone), spec.precision, spec.input.model_dump(mode="json")],
        [cache.file_digest(file.path) for file in files],
        cache.code_digest(Path(__file__).parent.glob("*.py")),
        [found.version for found in importlib.metadata.distributions(name="onnxruntime")],
    )
    with cache.locked(key):
        if graph := cache.load(key):
            log.info("precision: %s, calibrated earlier on the same pictures", spec.precision)
            return graph
        with working(f"calibrating {spec.precision} on {source}"):
            from boxcar_build.engines.quantizing.calibration import calibrate

            frames = (sample.pixels for sample in read_samples(files, most=CALIBRATION_FRAMES))
            graph = calibrate(backbone, spec, frames)
        cache.store(key, graph)
    return graph
