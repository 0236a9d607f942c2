"""Building TensorRT engines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.engines import hardware
from boxcar_server import tensorrt_api
from boxcar_server.runtime.engine import compile_kernels, engine_batches
from boxcar_server.spec import Precision, Spec

_NEEDS = {
    "int8": ". TensorRT-RTX 1.4 has no INT8 convolution; TensorRT 10 and 11 do",
    "fp8": ". FP8 needs a GPU of compute capability 8.9 or more",
}


class ParseError(BoxcarError):
    """TensorRT cannot read a graph. It may read the same one with other layers in FP32."""


def engine_files(spec: Spec, network: str, graph: onnx.ModelProto) -> dict[str, bytes]:
    """By suffix, the plan of a graph that is in its precision already, and TensorRT-RTX's kernels for it."""
    sizes, serialized = engine_batches(spec, network), graph.SerializeToString()
    # Fixed-shape profiles run faster (docs/performance.md), but Triton's own backend needs one for all.
    # Every context also loads the first profile's kernels, so that is the one which all slots use.
    batches = [(size, size) for size in sizes[::-1]] if spec.backend == "python" else [(1, sizes[-1])]
    key = _shared_key([cache.digest(serialized), spec.precision, batches, cache.file_digest(Path(__file__))])
    if not (files := cache.load_files(key)):
        files = {".plan": build_plan(serialized, spec.precision, batches)}
        if tensorrt_api.is_rtx():
            files[".kernels"] = _compile_kernels(files[".plan"], spec, network, graph)
        cache.store_files(key, files)
    return files


def build_plan(serialized: bytes, precision: Precision, batches: Sequence[tuple[int, int]] = ()) -> bytes:
    """A plan for the first visible GPU, from an ONNX graph that is in its precision already.

    A varying first axis gets a profile for each least and most in `batches`, tuned for the most.
    """
    trt = tensorrt_api.tensorrt()
    builder = trt.Builder(tensorrt_api.logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, tensorrt_api.logger())
    if not parser.parse(serialized):
        raise ParseError(f"TensorRT {trt.__version__} cannot read the graph: {parser.get_error(0)}")
    config = builder.create_builder_config()
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    for least, most in batches:
        _add_batch_profile(builder, network, config, least, most)
    if tensorrt_api.is_rtx():
        plan = _build_with_rtx(builder, network, config, precision)
    else:
        plan = _build_with_timing_cache(builder, network, config)
    if plan is None:
        raise BoxcarError(
            f"TensorRT {trt.__version__} could not build the graph in {precision}" + _NEEDS.get(precision, "")
        )
    return bytes(plan)


def _add_batch_profile(builder: Any, network: Any, config: Any, least: int, most: int) -> None:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    varying = [tensor for tensor in inputs if tensor.shape[0] < 0]
    if not varying:
        return
    profile = builder.create_optimization_profile()
    for tensor in varying:
        frame = tuple(tensor.shape)[1:]
        profile.set_shape(tensor.name, (least, *frame), (most, *frame), (most, *frame))
    config.add_optimization_profile(profile)


def _build_with_rtx(builder: Any, network: Any, config: Any, precision: Precision) -> Any:
    """By default a plan is for all GPUs from Ampere on. That leaves out Turing, and FP8."""
    if precision == "fp8" or [gpu.capability for gpu in hardware.gpus()[:1]] == ["7.5"]:
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt_api.tensorrt().ComputeCapability.CURRENT, 0)
    return builder.build_serialized_network(network, config)


def _build_with_timing_cache(builder: Any, network: Any, config: Any) -> Any:
    key = _shared_key("timings")
    timings = config.create_timing_cache(cache.load(key) or b"")
    if not config.set_timing_cache(timings, ignore_mismatch=False):  # from another GPU of the same name
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, ignore_mismatch=False)
    plan = builder.build_serialized_network(network, config)
    if plan is not None:
        with cache.locked(key):  # other builds may have added to it meanwhile
            timings.combine(config.create_timing_cache(cache.load(key) or b""), ignore_mismatch=False)
            cache.store(key, bytes(timings.serialize()))
    return plan


def _compile_kernels(plan: bytes, spec: Spec, network: str, graph: onnx.ModelProto) -> bytes:
    """TensorRT-RTX's runtime cache cannot be merged, so builds take turns to grow it.

    Every model process loads all of it, so only graphs with the same layers share one.
    """
    key = _shared_key([spec.precision, *sorted(node.op_type for node in graph.graph.node)]) + ".shared"
    with cache.locked(key):
        kernels = compile_kernels(plan, spec, network, cache.load(key) or b"")
        cache.store(key, kernels)
    return kernels


def _shared_key(kind: object) -> str:
    driver = hardware.find_driver()
    return cache.key_of(
        kind,
        tensorrt_api.tensorrt().__version__,
        driver and driver.cuda,
        [gpu[:2] for gpu in hardware.gpus()[:1]],
    )
