"""Running a TensorRT plan on the current CuPy stream."""

import copy
from pathlib import Path
from typing import Any

from boxcar import BoxcarError
from boxcar_server.arrays import Array, cupy
from boxcar_server.runtime.memory import copy_into
from boxcar_server.spec import Spec
from boxcar_server.stages.stage import Tensors
from boxcar_server.tensorrt_api import is_rtx, logger, tensorrt


class Engine:
    """Each batch bucket has its own profile in the plan, and its own context here.

    The contexts share one block of working memory, so they must all run on one stream.
    """

    def __init__(self, plan: bytes, spec: Spec, name: str, kernels: bytes = b"") -> None:
        trt = tensorrt()
        self._network, self._dtype = spec.networks[name], spec.tensor_dtype
        self._runtime = trt.Runtime(logger())
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise BoxcarError(
                f"TensorRT {trt.__version__} cannot load the {name} plan of {spec.name}. It was built for "
                "another version or GPU, or is damaged: start with `boxcar serve`, which rebuilds it"
            )
        self._start_afresh()
        self._sizes = engine_batches(spec, name)
        self._config = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if is_rtx():
            self._config = self._rtx_config(kernels)

    def __call__(self, tensors: Tensors) -> Tensors:
        ((name, shape),) = self._network.inputs.items()
        source = tensors[name]
        outputs = self._empty_outputs(len(source))
        if len(source) in self._sizes:
            self._enqueue({name: source, **outputs}, len(source))
            return outputs
        # The frames go through buffers of a size that the engine has: padded, or a few at a time.
        size = next((size for size in self._sizes if size > len(source)), self._sizes[-1])
        some_in, some_out = cupy().zeros((size, *shape), self._dtype), self._empty_outputs(size)
        for start in range(0, len(source), size):
            copy_into(some_in, 0, source[start : start + size])
            self._enqueue({name: some_in, **some_out}, size)
            for output, array in some_out.items():
                copy_into(outputs[output], start, array[: len(source) - start])
        return outputs

    def sibling(self) -> "Engine":
        """An engine that shares these weights and may run at the same time, on another stream."""
        other = copy.copy(self)
        other._start_afresh()
        return other

    def compiled_kernels(self) -> bytes:
        return bytes(self._kernels.serialize())

    def _start_afresh(self) -> None:
        self._workspace = cupy().empty(max(self._engine.device_memory_size_v2, 1), "uint8")
        self._contexts: dict[int, Any] = {}

    def _rtx_config(self, kernels: bytes) -> Any:
        trt, config = tensorrt(), self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        # By default the first runs use slow general kernels, and a graph would keep those for ever.
        config.dynamic_shapes_kernel_specialization_strategy = (
            trt.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        self._kernels = config.create_runtime_cache()
        if kernels and not self._kernels.deserialize(kernels):
            self._kernels.reset()
        config.set_runtime_cache(self._kernels)
        return config

    def _empty_outputs(self, frames: int) -> dict[str, Array]:
        return {
            name: cupy().empty((frames, *shape), self._dtype) for name, shape in self._network.outputs.items()
        }

    def _enqueue(self, tensors: Tensors, frames: int) -> None:
        if frames not in self._contexts:
            self._contexts[frames] = self._new_context(frames)
        context = self._contexts[frames]
        for name, array in tensors.items():
            context.set_tensor_address(name, array.data.ptr)
        if not context.execute_async_v3(cupy().cuda.get_current_stream().ptr):
            raise BoxcarError("TensorRT refused to run the engine; its reason is in the lines above")

    def _new_context(self, frames: int) -> Any:
        context = self._engine.create_execution_context(self._config)
        if context is None:
            raise BoxcarError("TensorRT cannot run this engine on this GPU; its reason is in the lines above")
        if self._engine.num_optimization_profiles > 1:  # a plan for Triton's own backend has one for all
            stream = cupy().cuda.get_current_stream()
            context.set_optimization_profile_async(self._profile_for(frames), stream.ptr)
        context.set_device_memory(self._workspace.data.ptr, self._workspace.nbytes)
        for name, shape in self._network.inputs.items():
            if not context.set_input_shape(name, (frames, *shape)):
                built = tuple(self._engine.get_tensor_shape(name))
                raise BoxcarError(
                    f"the engine takes {name} as {built}, not {(frames, *shape)}: build it again"
                )
        return context

    def _profile_for(self, frames: int) -> int:
        (name,) = self._network.inputs
        profiles = range(self._engine.num_optimization_profiles)
        largest = [self._engine.get_tensor_profile_shape(name, profile)[2][0] for profile in profiles]
        return largest.index(frames) if frames in largest else 0


def engine_batches(spec: Spec, name: str) -> list[int]:
    """The batch sizes that a network's engine runs at, rising."""
    return batch_buckets(spec.limits.pooled_batch) if spec.networks[name].batches else [1]


def load_engine(spec: Spec, folder: Path, name: str) -> Engine:
    plan, kernels = folder / f"{name}.plan", folder / f"{name}.kernels"
    if not plan.exists():
        raise BoxcarError(f"{plan} is missing: start the server with `boxcar serve`, which builds it")
    return Engine(plan.read_bytes(), spec, name, kernels.read_bytes() if kernels.exists() else b"")


def compile_kernels(plan: bytes, spec: Spec, network_name: str, cache: bytes) -> bytes:
    """Have TensorRT-RTX compile its kernels for every batch bucket, and return its grown runtime cache."""
    engine = Engine(plan, spec, network_name, cache)
    ((name, shape),) = spec.networks[network_name].inputs.items()
    with cupy().cuda.Stream(non_blocking=True) as stream:
        for frames in engine_batches(spec, network_name):
            engine({name: cupy().zeros((frames, *shape), spec.tensor_dtype)})
            stream.synchronize()  # before the buffers are freed
    return engine.compiled_kernels()


def batch_buckets(max_batch: int) -> list[int]:
    """The batch sizes that get a CUDA graph, rising. A batch runs in the first that holds it."""
    return [*(1 << power for power in range((max_batch - 1).bit_length())), max_batch]
