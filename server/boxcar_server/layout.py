"""The private steps behind a detector's public models, and the tensors that pass between them.

A Python step's version folder holds `model.py`, `boxcar.yaml`, and for each network that the step
runs, `NETWORK.onnx` and on a GPU `NETWORK.plan`. Its config names its role in `ROLE_PARAMETER`.
"""

from dataclasses import dataclass

from boxcar.contract import wire
from boxcar_server.ops.table import row_words
from boxcar_server.published import Tensor, result_tensors
from boxcar_server.spec import BACKBONE, Output, Spec
from boxcar_server.stages.pipeline import Role
from boxcar_server.stages.stage import TABLE

ROLE_PARAMETER = "boxcar_role"


@dataclass(frozen=True)
class Step:
    role: Role
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    feeds: tuple[Tensor, ...]
    """What its stages read: its inputs, or the table that it makes for its frames."""

    @property
    def takes_frames(self) -> bool:
        """Its inputs are then optional and ragged, and a request carries exactly one of them."""
        return self.role in ("preprocess", "fused")

    @property
    def runs_networks(self) -> bool:
        return self.role in ("backbone", "fused")

    @property
    def answers(self) -> bool:
        return self.role in ("postprocess", "fused")


def steps_of(spec: Spec) -> tuple[Step, ...]:
    """In the order that a request visits them. Each is served as `NAME_ROLE`."""
    whole = fused_step(spec)
    if spec.topology == "fused":
        return (whole,)
    network = spec.networks[BACKBONE]
    pixels = tuple(Tensor(name, spec.tensor_dtype, shape) for name, shape in network.inputs.items())
    head = tuple(Tensor(name, spec.tensor_dtype, shape) for name, shape in network.outputs.items())
    table = whole.feeds
    return (
        Step("preprocess", whole.inputs, pixels + table, feeds=table),
        Step("backbone", pixels, head, feeds=pixels),
        Step("postprocess", head + table, whole.outputs, feeds=head + table),
    )


def fused_step(spec: Spec) -> Step:
    table = Tensor(TABLE, "int32", (row_words(len(spec.labels)),))
    return Step("fused", _frame_inputs(spec), result_tensors(spec), feeds=(table,))


def drop_in_input(output: Output) -> str:
    """The first step's input for a drop-in. Which input a request fills selects its rules and padding."""
    return "boxcar_" + output.replace("-", "_")


def _frame_inputs(spec: Spec) -> tuple[Tensor, ...]:
    canvas = (3, spec.input.height, spec.input.width)
    return (
        Tensor(wire.IMAGES, "uint8", (-1, -1, 3)),
        Tensor(wire.ENCODED, "bytes", (1,)),
        *(Tensor(drop_in_input(output), "float32", canvas) for output in spec.outputs),
    )
