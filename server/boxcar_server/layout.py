"""The private steps behind a detector's public models, and the tensors that pass between them.

A Python step's version folder holds `model.py`, `boxcar.yaml`, and for each network that the step
runs, `NETWORK.onnx` and on a GPU `NETWORK.plan`. Its config names its role in `ROLE_PARAMETER`.
"""

from dataclasses import dataclass
from typing import Literal

from boxcar.contract import references, wire
from boxcar_server import ticket
from boxcar_server.published import Tensor, result_tensors
from boxcar_server.runtime.slots import slot_count
from boxcar_server.spec import BACKBONE, Output, Spec
from boxcar_server.stages.stage import FLOAT_CLASSES

Role = Literal["preprocess", "backbone", "postprocess", "fused"]

ROLE_PARAMETER = "boxcar_role"
PACKETS_ROLE = "decoding"
"""Beside a fused step, processes of this role take packets. Each is a model, so that a caller can choose."""
GPU_PARAMETER, NETWORKS_PARAMETER = "boxcar_gpu", "boxcar_networks"
"""Such a process's GPU, and the step whose networks it runs."""


@dataclass(frozen=True)
class Step:
    role: Role
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    takes_frames: bool = False
    """Its inputs are then optional and ragged, and a request carries exactly one of them."""
    runs_networks: bool = False
    witnesses: tuple[Tensor, ...] = ()
    """Optional inputs that it does not read. It only looks at where they lie; see steps/handover.py."""


def steps_of(spec: Spec, *, by_reference: bool = False) -> tuple[Step, ...]:
    """In the order that a request visits them. Each is served as `NAME_ROLE`."""
    frames, results = _frame_inputs(spec, by_reference), result_tensors(spec)
    if spec.topology == "fused":
        return (Step("fused", frames, results, takes_frames=True, runs_networks=True),)
    pixels, head = backbone_tensors(spec)
    tickets = Tensor(ticket.NAME, "int32", (ticket.WORDS,))
    witnesses = pixels if spec.backend == "tensorrt_plan" else ()
    return (
        Step("preprocess", frames, (*pixels, tickets), takes_frames=True),
        Step("backbone", pixels, head, runs_networks=True),
        Step("postprocess", (*head, tickets), results, witnesses=witnesses),
    )


def backbone_tensors(spec: Spec) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Its inputs and its outputs."""
    network = spec.networks[BACKBONE]
    pixels, head = (
        tuple(Tensor(name, spec.tensor_dtype, shape) for name, shape in shapes.items())
        for shapes in (network.inputs, network.outputs)
    )
    return pixels, head


def decoding_gpus(spec: Spec) -> tuple[int, ...]:
    """Return the GPU of each process that takes packets. Neighbours are on different GPUs."""
    if spec.topology != "fused":
        return ()
    usual, gpus = (4, spec.serving.gpus) if spec.device == "gpu" else (1, (0,))
    return gpus * (usual if spec.serving.decoding_processes is None else spec.serving.decoding_processes)


def packet_results(spec: Spec) -> tuple[Tensor, ...]:
    """Return what such a process answers for each frame."""
    return tuple(tensor for tensor in result_tensors(spec) if tensor.name != FLOAT_CLASSES)


def frames_ahead(spec: Spec) -> int:
    """How many frames an ensemble's first process may have in the later steps: enough to fill their slots."""
    return 2 * slot_count(spec) * spec.limits.pooled_batch


def drop_in_input(output: Output) -> str:
    """The first step's input for a drop-in. Which input a request fills selects its rules and padding."""
    return "boxcar_" + output.replace("-", "_")


def _frame_inputs(spec: Spec, by_reference: bool) -> tuple[Tensor, ...]:
    canvas = (3, spec.input.height, spec.input.width)
    return (
        Tensor(wire.IMAGES, "uint8", (-1, -1, 3)),
        Tensor(wire.ENCODED, "bytes", (1,)),
        *(Tensor(drop_in_input(output), "float32", canvas) for output in spec.outputs),
        *([Tensor(references.INPUT, "int64", (references.WORDS,))] if by_reference else []),
    )
