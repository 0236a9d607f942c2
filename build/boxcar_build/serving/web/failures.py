"""Every failure as JSON, with its HTTP status."""

import json
import logging
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from boxcar import (
    DeadlineExceededError,
    InvalidInputError,
    ModelNotFoundError,
    OverloadedError,
    UnavailableError,
)

OVERLOADED = "the server is overloaded; try again shortly"
RETRY_AFTER_S = 1

# These errors' own words name Triton's address and the Python client's arguments.
_KINDS: list[tuple[type[Exception], int, str]] = [
    (OverloadedError, 503, OVERLOADED),
    (UnavailableError, 503, "the detector is starting or stopping; try again shortly"),
    (DeadlineExceededError, 504, "the detector did not answer in time"),
    (ModelNotFoundError, 404, "the detector has been removed"),
]

log = logging.getLogger(__name__)


def failure(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    headers = {**(headers or {}), **({"Retry-After": str(RETRY_AFTER_S)} if status == 503 else {})}
    return Response(json.dumps({"error": message}) + "\n", status, headers, "application/json")


async def answer_failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hint = ". Send a picture with POST /detect; GET /openapi.json lists the rest"
        if request.scope["path"].startswith("/v2/"):
            hint = ". This is Boxcar's web port; its clients and Triton's need the gRPC port, by default 8001"
        is_routing = error.detail in ("Not Found", "Method Not Allowed")
        return failure(error.status_code, error.detail + hint * is_routing, error.headers)
    if isinstance(error, InvalidInputError):
        return failure(400, str(error).removeprefix("frame 0: "))
    for kind, status, message in _KINDS:
        if isinstance(error, kind):
            return failure(status, message)
    log.error("%s %r failed: %s", request.method, request.scope["path"], error)
    return failure(500, "the server failed on this request; its log has the cause")
