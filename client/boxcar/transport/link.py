"""What a protocol must offer, and the one place where its failures become our errors."""

import re
import time
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from boxcar.contract import errors
from boxcar.transport.address import KEY_VARIABLE, Url
from boxcar.transport.options import Parameters

CONNECT_TIMEOUT_S = 2.0
"""For one try at one address, so that a host that is gone does not use up a request's time."""

_TRITON_PREFIX = re.compile(r"^in ensemble '[^']*', (\[request id: [^]]*\] )?")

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


def translate(kind: type[errors.BoxcarError], message: str, url: Url) -> errors.BoxcarError:
    """`kind` is what the status says. Triton gives several causes one status, so its words count too."""
    message = _TRITON_PREFIX.sub("", message)
    if kind is errors.AuthenticationError or "is restricted" in message:
        return errors.AuthenticationError(
            f"{url} refused access; set {KEY_VARIABLE} or pass api_key, with the server's key ({message})"
        )
    if "Request for unknown model" in message:
        return errors.ModelNotFoundError(f"{url}: {message}")
    if "maximum queue size" in message or "timeout expired" in message:
        return errors.OverloadedError(f"{url} is overloaded; send less or add replicas ({message})")
    if "Stub process" in message:  # a model's process has died, and its server is about to be replaced
        return errors.UnavailableError(f"{url} is unavailable: {message}")
    if "BadStatusLine" in message:
        return kind(f"{url} speaks another protocol; if that is the gRPC port, use grpc://")
    if "WRONG_VERSION_NUMBER" in message:
        return kind(f"{url} does not speak TLS; use {url.scheme.removesuffix('s')}://")
    if message == "Not Found":
        return kind(f"{url} is not Triton's API; give only its scheme, host and port, and any proxy's prefix")
    if kind is errors.UnavailableError:
        return kind(f"{url} is unavailable; is a server running there, with that protocol? ({message})")
    if kind is errors.DeadlineExceededError:
        return kind(f"{url} did not answer in time; if it is only slow, raise timeout_s")
    return kind(message if kind is errors.InvalidInputError else f"{url}: {message}")
