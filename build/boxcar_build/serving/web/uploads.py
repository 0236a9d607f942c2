"""One picture out of a request's body, which is a form or the file itself."""

import time
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

import anyio
from starlette.datastructures import Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from boxcar import InvalidInputError

PATIENCE_S = 10
"""The longest that a sender may be silent, or behind `SLOWEST_BYTES_A_SECOND`."""
SLOWEST_BYTES_A_SECOND = 8 << 10

_FORM_BYTES = 64 << 10
"""What a form may add to its file."""
_MOST_FIELDS = 64
_HOW = "as in: curl -F file=@photo.jpg, or curl --data-binary @photo.jpg"


class Upload(NamedTuple):
    name: str
    content: bytes
    fields: list[tuple[str, str]]
    """A form's other fields."""


async def read_upload(request: Request, max_bytes: int, claim: Callable[[int], None]) -> Upload:
    """`claim` is told the size of each piece before it is kept."""
    headers = request.headers
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise HTTPException(415, "send the picture as it is, with no Content-Encoding")
    is_form = headers.get("content-type", "").lower().startswith("multipart/")
    too_large = HTTPException(413, f"the file is larger than this detector's limit of {max_bytes:,} bytes")
    most = max_bytes + _FORM_BYTES * is_form
    if int(headers.get("content-length", 0)) > most:
        raise too_large

    async def pieces() -> AsyncGenerator[bytes, None]:
        received = 0
        async for piece in _in_time(request):
            if (received := received + len(piece)) > most:
                raise too_large
            claim(len(piece))
            yield piece

    upload = await (_read_form(headers, pieces(), most) if is_form else _read_raw(pieces()))
    if len(upload.content) > max_bytes:
        raise too_large
    return upload


async def _in_time(request: Request) -> AsyncGenerator[bytes, None]:
    stream, due = request.stream(), time.monotonic() + PATIENCE_S
    try:
        while True:
            with anyio.fail_after(due - time.monotonic()):
                piece = await anext(stream, b"")
            if not piece:
                return
            due = min(due + len(piece) / SLOWEST_BYTES_A_SECOND, time.monotonic() + PATIENCE_S)
            yield piece
    except TimeoutError as error:
        raise HTTPException(408, "the upload stalled or was too slow", {"Connection": "close"}) from error
    except ClientDisconnect as error:
        raise InvalidInputError("the upload was cut short") from error


async def _read_raw(pieces: AsyncGenerator[bytes, None]) -> Upload:
    content = bytearray()
    async for piece in pieces:
        content += piece
    if not content:
        raise InvalidInputError(f"the request holds no picture; send one {_HOW}")
    if content.startswith((b"{", b"http", b"url=", b"data:")):
        raise InvalidInputError(f"the body is text, and no URL is fetched; send the file's own bytes, {_HOW}")
    if content.startswith((b"\xff\xd8\xff", b"\x89PNG")) and 0 not in content:
        raise InvalidInputError("the file has lost its zero bytes, as with curl -d; use curl --data-binary")
    return Upload("upload", bytes(content), [])


async def _read_form(headers: Headers, pieces: AsyncGenerator[bytes, None], most: int) -> Upload:
    parser = MultiPartParser(headers, pieces, max_files=1, max_fields=_MOST_FIELDS)
    parser.spool_max_size = most  # No upload touches the disk.
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidInputError(f"the form cannot be used. {error.message} Send one file, {_HOW}") from error
    fields = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
    for _, value in form.multi_items():
        if isinstance(value, UploadFile):
            with value.file as file:
                return Upload(value.filename or "upload", file.read(), fields)
    raise InvalidInputError(f"the form holds no whole file, and no URL is fetched; send one {_HOW}")
