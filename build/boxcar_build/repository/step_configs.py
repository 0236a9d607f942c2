"""Triton configs for a detector's private steps, and the GPU memory that their queues can hold."""

import math

import numpy as np
from tritonclient.grpc.model_config_pb2 import (
    TYPE_FP16,
    TYPE_FP32,
    TYPE_INT32,
    TYPE_INT64,
    TYPE_STRING,
    TYPE_UINT8,
    ModelConfig,
    ModelInstanceGroup,
)

from boxcar.contract import wire
from boxcar_server.layout import ROLE_PARAMETER, Step, frames_ahead, steps_of
from boxcar_server.published import Tensor
from boxcar_server.runtime.slots import slot_count
from boxcar_server.spec import BACKBONE, Spec

DATA_TYPES = {
    "bytes": TYPE_STRING,
    "float16": TYPE_FP16,
    "float32": TYPE_FP32,
    "int32": TYPE_INT32,
    "int64": TYPE_INT64,
    "uint8": TYPE_UINT8,
}
THREAD_AN_INSTANCE = "--backend-config=tensorrt,execution-policy=BLOCKING"
"""Without this flag a plan's instances share one thread, and stall as a lone instance does."""
_LAST_RESORT = 1_000_000_000


def step_name(spec: Spec, step: Step, generation: str = "") -> str:
    return "_".join(filter(None, (spec.name, step.role, generation)))


def runs_in_python(spec: Spec, step: Step) -> bool:
    return not (step.role == "backbone" and spec.backend == "tensorrt_plan")


def step_config(spec: Spec, step: Step, generation: str = "") -> ModelConfig:
    config = ModelConfig(name=step_name(spec, step, generation), max_batch_size=spec.limits.pooled_batch)
    for tensor in step.inputs:
        config.input.add(**declare(tensor), optional=step.takes_frames, allow_ragged_batch=step.takes_frames)
    for tensor in step.witnesses:
        config.input.add(**declare(tensor), optional=True)
    for tensor in step.outputs:
        config.output.add(**declare(tensor))
    _add_queue(config, spec, step)
    _add_instances(config, spec)
    _add_warm_up(config, spec, step)
    if runs_in_python(spec, step):
        _use_python(config, spec, step)
    else:
        _use_tensorrt(config)
    return config


def declare(tensor: Tensor) -> dict[str, object]:
    return {"name": tensor.name, "data_type": DATA_TYPES[tensor.dtype], "dims": tensor.shape}


def cuda_pool_bytes(spec: Spec) -> int:
    """The most that the tensors between steps can take of one GPU's pool, under any load."""
    if spec.device == "cpu":
        return 0
    between = [tensor for step in steps_of(spec)[:-1] for tensor in step.outputs]
    frame_bytes = sum(math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize for tensor in between)
    # Triton copies a batch into the pool once more for each process that reads it.
    copies = spec.serving.instance_count * spec.limits.pooled_batch
    return (_frames_past_first_step(spec) + copies) * frame_bytes


def _frames_past_first_step(spec: Spec) -> int:
    """Each of its processes stops taking requests at `frames_ahead`, but still empties its slots."""
    each = frames_ahead(spec) + slot_count(spec) * spec.limits.pooled_batch
    return each * spec.serving.instance_count * len(spec.serving.gpus)


def _add_queue(config: ModelConfig, spec: Spec, step: Step) -> None:
    """Overload is refused at the first step. The later queues have room for all that it lets through."""
    config.dynamic_batching.max_queue_delay_microseconds = spec.serving.queue_delay_us
    policy = config.dynamic_batching.default_queue_policy
    policy.max_queue_size = max(
        spec.serving.max_queue, 0 if step.takes_frames else _frames_past_first_step(spec)
    )
    policy.default_timeout_microseconds = math.ceil(spec.serving.queue_timeout_s * 1e6)
    policy.allow_timeout_override = True


def _add_instances(config: ModelConfig, spec: Spec) -> None:
    """Under light load one instance takes every request, which spares the GPU a switch of context."""
    if spec.device == "cpu":
        config.instance_group.add(count=spec.serving.instance_count, kind=ModelInstanceGroup.KIND_CPU)
        return
    for count, priority in ((1, 1), (spec.serving.instance_count - 1, _LAST_RESORT)):
        if count:
            group = config.instance_group.add(count=count, kind=ModelInstanceGroup.KIND_GPU)
            group.gpus.extend(spec.serving.gpus)
            group.rate_limiter.priority = priority


def _add_warm_up(config: ModelConfig, spec: Spec, step: Step) -> None:
    """One blank frame. The steps compile and capture their kernels themselves, as they load."""
    frame = Tensor(wire.IMAGES, "uint8", (spec.input.height, spec.input.width, 3))
    warm_up = config.model_warmup.add(name="one frame", batch_size=1)
    for tensor in [frame] if step.takes_frames else step.inputs:
        sample = warm_up.inputs[tensor.name]
        sample.data_type = DATA_TYPES[tensor.dtype]
        sample.dims.extend(tensor.shape)
        sample.zero_data = True


def _use_python(config: ModelConfig, spec: Spec, step: Step) -> None:
    config.backend = "python"
    config.parameters[ROLE_PARAMETER].string_value = step.role
    if spec.device == "gpu":
        config.parameters["FORCE_CPU_ONLY_INPUT_TENSORS"].string_value = "no"


def _use_tensorrt(config: ModelConfig) -> None:
    """Without CUDA graphs. Triton captures every batch size on one execution context, and TensorRT leaves
    a graph undefined once its context has had another shape (triton-inference-server/server#8550)."""
    config.platform = "tensorrt_plan"
    config.default_model_filename = f"{BACKBONE}.plan"
