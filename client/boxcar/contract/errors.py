"""Every error that Boxcar raises on purpose.

BoxcarError
├── InvalidInputError
├── AuthenticationError
├── ModelNotFoundError
├── UnavailableError
│   └── OverloadedError
├── DeadlineExceededError
└── ServerError
"""

BUSY = "the server is busy"
"""How a server begins the message of an UNAVAILABLE answer when it is up, and waiting would help."""


class BoxcarError(Exception):
    """A failure whose message names the cause and, where there is one, the cure."""


class InvalidInputError(BoxcarError, ValueError):
    """An image, a parameter or a file cannot be used as given. Trying again will not help."""


class AuthenticationError(BoxcarError):
    """The server refused the key, or wants one."""


class ModelNotFoundError(BoxcarError):
    """The server has no Boxcar detector of that name."""


class UnavailableError(BoxcarError):
    """No server could take the request, however often it was tried in the time allowed."""


class OverloadedError(UnavailableError):
    """The server is up, but its queue or its memory stayed full."""


class DeadlineExceededError(BoxcarError, TimeoutError):
    """The answer did not come in the time allowed."""


class ServerError(BoxcarError):
    """The server failed on a request that it had accepted. Its log has the details."""
