"""What every request passes before it is routed: its host name and origin, and then its key."""

import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boxcar.transport.address import KEY_HEADER
from boxcar_build.serving.web.failures import failure
from boxcar_build.serving.web.origins import allows_loopback_host, allows_origin
from boxcar_build.serving.web.settings import Settings

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ON_EVERY_ANSWER = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
]


class Guard:
    """A browser sends a form to any site without asking first, so CORS alone would refuse nothing."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_ANSWER]
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        await (failure(403, refusal) if refusal else self._app)(scope, receive, send_guarded)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin, allowed = (
            headers.get("host", "localhost"),
            headers.get("origin"),
            self._settings.origins,
        )
        if self._settings.loopback and not allows_loopback_host(host, allowed):
            return (
                f"this server listens on loopback and does not answer to {host!r:.200}. "
                "Behind a proxy, name the public address with --allow-origin"
            )
        if origin is not None and not allows_origin(origin, host, allowed):
            return f"pages from {origin!r:.200} may not call this server unless --allow-origin names them"
        return None


def check_key(headers: Headers, api_key: str | None) -> None:
    if api_key is None:
        return
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = headers.get(KEY_HEADER) or (token if scheme.lower() == "bearer" else "")
    if not hmac.compare_digest(given.strip().encode(), api_key.encode()):
        message = (
            "the API key is wrong" if given else f"send this server's API key in the header {KEY_HEADER}"
        )
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
