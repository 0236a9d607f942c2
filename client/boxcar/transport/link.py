"""What a protocol must offer."""

import time
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from boxcar.transport.options import Parameters

CONNECT_TIMEOUT_S = 2.0
"""For one try at one address, so that a host that is gone does not use up a request's time."""

Outputs = dict[str, NDArray[Any]]
DTYPES = {"FP32": "float32", "INT32": "int32", "UINT8": "uint8"}


class Request(NamedTuple):
    """All of an inference request but its input's bytes."""

    model: str
    input_name: str
    datatype: str
    shape: tuple[int, ...]
    nbytes: int
    parameters: Parameters
    outputs: tuple[str, ...]
    region: str | None
    """The shared memory that holds the input, if it does not travel with the request."""


class CudaHandle(NamedTuple):
    raw: bytes
    device_id: int


class Link(Protocol):
    """A connection to one address, for any number of threads. Deadlines are in `time.monotonic`."""

    def config_parameters(self, model: str, deadline: float) -> dict[str, str]: ...

    def model_names(self, deadline: float) -> list[str]: ...

    def infer(self, request: Request, pieces: list[bytes | memoryview], deadline: float) -> Outputs: ...

    def register(self, region: str, nbytes: int, cuda: CudaHandle | None, deadline: float) -> None: ...

    def unregister(self, region: str, deadline: float, *, on_gpu: bool) -> None: ...

    def region_names(self, deadline: float, *, on_gpu: bool) -> list[str]: ...

    def close(self) -> None: ...


def time_left_s(deadline: float) -> float:
    """Never zero, which would mean "do not block" to a socket."""
    return max(deadline - time.monotonic(), 0.001)
