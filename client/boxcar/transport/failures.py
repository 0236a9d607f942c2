"""The one place where a protocol's failures become our errors. No other code reads their text."""

import re

from boxcar.contract import errors
from boxcar.contract.fingerprint import FINGERPRINT
from boxcar.transport.address import KEY_VARIABLE, Url


class ModelReplacedError(errors.UnavailableError):
    """The replica serves another model than the one that the request was made for."""


class UnknownRegionError(errors.ServerError):
    """The server does not know the shared memory that a request names."""


class RegionInUseError(errors.ServerError):
    """The server is still reading the shared memory that it was asked to release."""


_TRITON_PREFIX = re.compile(r"^in ensemble '[^']*', (\[request id: [^]]*\] )?")

Kind = type[errors.BoxcarError]

_BY_STATUS: dict[Kind, str] = {
    errors.AuthenticationError: (
        f"{{url}} refused access; set {KEY_VARIABLE} or pass api_key, with the server's key ({{message}})"
    ),
    errors.UnavailableError: (
        "{url} is unavailable; is a server running there, with that protocol? ({message})"
    ),
    errors.DeadlineExceededError: "{url} did not answer in time; if it is only slow, raise timeout_s",
    errors.InvalidInputError: "{message}",
    errors.ServerError: "{url}: {message}",
}

# Triton gives several causes one status, so its words count too. None keeps the status's own kind.
_BY_WORDS: list[tuple[str, Kind | None, str]] = [
    ("is restricted", errors.AuthenticationError, _BY_STATUS[errors.AuthenticationError]),
    ("Request for unknown model", errors.ModelNotFoundError, "{url}: {message}"),
    (
        f"maximum queue size|timeout expired|{errors.BUSY}",
        errors.OverloadedError,
        "{url} is overloaded; send less or add replicas ({message})",
    ),
    ("Stub process", errors.UnavailableError, "{url} lost a model's process ({message})"),
    # Triton's gRPC server says this, very rarely, of a sound request. No model has seen it.
    ("^Unable to parse request$", errors.UnavailableError, "{url} dropped a request ({message})"),
    ("Server (is stopping|not ready|exiting)", errors.UnavailableError, "{url} is not serving ({message})"),
    (FINGERPRINT, ModelReplacedError, "the model at {url} is being replaced"),
    ("Unable to find shared memory region", UnknownRegionError, "{url}: {message}"),
    ("shared memory region.* in use", RegionInUseError, "{url}: {message}"),
    ("BadStatusLine", None, "{url} speaks another protocol; if that is the gRPC port, use grpc://"),
    ("connect an http1.x server", None, "{url} speaks HTTP; give the server's gRPC port, by default 8001"),
    ("WRONG_VERSION_NUMBER", None, "{url} does not speak TLS; use {plain_scheme}://"),
    (
        "^Not Found$",
        None,
        "{url} is not Triton's API; give only its scheme, host and port, and any proxy's prefix",
    ),
]


def classify(status: Kind, message: str, url: Url) -> errors.BoxcarError:
    """`status` is the kind of error that the protocol's status code stands for."""
    message = _TRITON_PREFIX.sub("", message)
    matches = ((kind or status, text) for words, kind, text in _BY_WORDS if re.search(words, message))
    kind, text = next(matches, (status, _BY_STATUS[status]))
    return kind(text.format(url=url, message=message, plain_scheme=url.scheme.removesuffix("s")))
