"""A request that has been read, on its way through a step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from boxcar import InvalidInputError
from boxcar_server.arrays import Array
from boxcar_server.runtime.slot import Work
from boxcar_server.spec import Output
from boxcar_server.steps.files import ImageFile
from boxcar_server.steps.replies import Reply

Requests = Sequence[tuple[Any, Reply]]
"""Triton's requests, each with its reply."""


class Recipient(Protocol):
    def send(self, outputs: Mapping[str, Array]) -> None:
        """The arrays are valid only during the call."""

    def fail(self, error: Exception) -> None: ...


@dataclass(slots=True)
class Job:
    reply: Recipient
    work: Work
    """For a job with files, it is filled in when they are decoded."""
    borrows: bool = False
    """Its work lies in Triton's memory, which is freed when `execute` returns."""
    files: Sequence[ImageFile] = ()
    rules: Array | None = None
    drop_in: Output | None = None
    sizes_hw: Sequence[tuple[int, int]] = ()
    tickets: Array | None = None


def read_each(requests: Requests, read: Callable[[Any, Reply], Job]) -> list[Job]:
    """A request that cannot be read gets its own error, and leaves the others alone."""
    jobs = []
    for request, reply in requests:
        try:
            jobs.append(read(request, reply))
        except Exception as error:
            reply.fail(error)
    return jobs


def parameters_of(request: Any) -> str:
    try:
        return str(request.parameters())
    except UnicodeError as error:
        raise InvalidInputError(f"the request's parameters are not UTF-8: {error}") from error
