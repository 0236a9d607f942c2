"""A slot takes one batch at a time through a list of stages. This is what every kind of slot does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from boxcar_server.arrays import Array
from boxcar_server.published import Tensor
from boxcar_server.stages.stage import LoadNetwork, Stage, Tensors


class Program(NamedTuple):
    """What a slot runs."""

    stages: Callable[[LoadNetwork], list[Stage]]
    inputs: tuple[Tensor, ...] = ()
    """What the stages read from an earlier step. With none, they begin with frames."""
    outputs: tuple[Tensor, ...] = ()
    """What is left on the device for a later step. With none, the detections come to the host."""


class Work(NamedTuple):
    """One request's part of a batch."""

    size: int
    """In frames."""
    table: Array | None = None
    """Its rows of the frame table, on the host."""
    frames: Sequence[Array] = ()
    tensors: Mapping[str, Array] = {}
    stream: Any = None
    """The CUDA stream on which its frames may still be being written."""


class Slot(Protocol):
    """Call `submit` and `collect` in turn, from any thread, and `close` at the end."""

    stages: list[Stage]
    fewest_frames: int
    """A smaller batch would be padded more than it need be, so it goes to another slot."""

    def submit(self, batch: Sequence[Work]) -> None:
        """Start on a batch, without waiting for it."""

    def release_inputs(self) -> None:
        """Wait until the batch's frames and tensors may be changed or freed."""

    def collect(self, *, spin: bool = False) -> Tensors:
        """Wait for the outputs, which are valid until the next `submit`.

        With `spin` the wait keeps a core busy, and ends a little sooner.
        """

    def close(self) -> None:
        """Give back its memory."""
