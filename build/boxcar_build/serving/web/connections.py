"""The limits that uvicorn does not put on a connection: its number, its headers and its patience."""

import asyncio
import json
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from boxcar_build.serving.web.failures import OVERLOADED, RETRY_AFTER_S
from boxcar_build.serving.web.uploads import PATIENCE_S, SLOWEST_BYTES_A_SECOND

MOST_CONNECTIONS = 1000
MOST_HEADER_BYTES = 64 << 10
IDLE_S = 75
"""Proxies drop an idle connection after a minute. They must do so first, or a request may meet our close."""

_HTTP2_OFFER = b"\r\nUpgrade: h2c\r\n"


class Connection(HttpToolsProtocol):
    """One timer runs whenever it is the other side's turn and no route is waiting for it."""

    _timer: asyncio.TimerHandle | None = None
    _between_requests = True
    _header_bytes = 0
    _unread_s = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MOST_CONNECTIONS:
            self._refuse(503, OVERLOADED)
        self._wait(PATIENCE_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._between_requests and _HTTP2_OFFER in data[: data.find(b"\r\n\r\n") + 2]:
            # Java's client and `curl --http2` make this offer, and the parser would then drop their body.
            data = data.replace(_HTTP2_OFFER, b"\r\n", 1)
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MOST_HEADER_BYTES:
            self._refuse(431, f"the request's headers are longer than {MOST_HEADER_BYTES:,} bytes")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._between_requests = False
        if self.cycle is not None and self.cycle.response_complete:
            self._wait(PATIENCE_S)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._stop_waiting()
        super().on_headers_complete()
        if self.flow.write_paused:
            self._wait(PATIENCE_S + self._unread_s)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._between_requests = True
        if self.cycle.response_complete:
            self._wait(IDLE_S + self._unread_s)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """The rest of a refused upload is read and dropped for a while, so its sender sees the answer."""
        has_next = bool(self.pipeline)
        super().on_response_complete()
        self._unread_s = self.transport.get_write_buffer_size() / SLOWEST_BYTES_A_SECOND
        if not has_next or self.flow.write_paused:
            self._wait((IDLE_S if self._between_requests else PATIENCE_S) + self._unread_s)

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "this is not an HTTP/1.1 request; the web port speaks neither TLS nor gRPC")

    def _wait(self, seconds: float) -> None:
        self._stop_waiting()
        self._timer = self.loop.call_later(seconds, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        body = json.dumps({"error": message}) + "\n"
        lines = [
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
            "content-type: application/json",
            f"content-length: {len(body)}",
            "connection: close",
            *[f"retry-after: {RETRY_AFTER_S}"] * (status == 503),
        ]
        self.transport.write("\r\n".join([*lines, "", body]).encode())
        self.transport.close()
