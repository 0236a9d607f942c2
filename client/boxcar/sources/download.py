"""Fetching a file over HTTP, within a deadline and a size limit."""

import base64
import socket
import threading
import time
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException, IncompleteRead
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from boxcar.contract.errors import InvalidInputError

_BLOCK_BYTES, _POLL_S = 1 << 16, 0.05


@dataclass(frozen=True)
class Allowance:
    max_bytes: int
    deadline_s: float
    silence_s: float


PICTURE = Allowance(max_bytes=128 << 20, deadline_s=30, silence_s=30)
VIDEO = Allowance(max_bytes=8 << 30, deadline_s=3600, silence_s=10)


def download(url: str, file: IO[bytes], allowance: Allowance, stopped: threading.Event) -> None:
    """Raise `InvalidInputError` unless all of it came. What did come is in `file`.

    A socket's time-out starts again with each byte, so the deadline is kept from a second thread.
    """
    transfer = _Transfer(url, file, allowance)
    deadline = time.monotonic() + allowance.deadline_s
    transfer.start()
    while transfer.is_alive() and time.monotonic() < deadline and not stopped.is_set():
        transfer.join(_POLL_S)
    if transfer.is_alive():
        transfer.abandon()
        raise InvalidInputError(f"the download did not finish in {allowance.deadline_s:g} s")
    if transfer.problem:
        raise InvalidInputError(transfer.problem)


class _Transfer(threading.Thread):
    def __init__(self, url: str, file: IO[bytes], allowance: Allowance) -> None:
        super().__init__(name="boxcar-download", daemon=True)
        self.problem: str | None = "the download failed"
        self._url, self._file, self._allowance = url, file, allowance
        self._received = 0
        self._abandoned, self._writing = False, threading.Lock()

    def abandon(self) -> None:
        """The thread writes nothing more, and ends at its next block or time-out."""
        with self._writing:
            self._abandoned = True

    def run(self) -> None:
        try:
            with urllib.request.urlopen(_request(self._url), timeout=self._allowance.silence_s) as response:
                self._copy(response)
            self.problem = None
        except (OSError, HTTPException, ValueError) as error:
            self.problem = self._explain(error)

    def _copy(self, response: Any) -> None:
        self._check_size(response.length or 0)
        while block := response.read1(_BLOCK_BYTES):
            self._check_size(self._received + len(block))
            with self._writing:
                if self._abandoned:
                    return
                self._received += self._file.write(block)
        if response.length:  # what the header promised and has not come
            raise IncompleteRead(b"")

    def _check_size(self, size: int) -> None:
        if size > self._allowance.max_bytes:
            raise InvalidInputError(f"the download is over the limit of {self._allowance.max_bytes:,} bytes")

    def _explain(self, error: Exception) -> str:
        """The messages of most errors quote the URL, which may hold a secret."""
        if isinstance(error, InvalidInputError):
            return str(error)
        if isinstance(error, HTTPError):
            error.close()
            return f"cannot be downloaded: HTTP {error.code} {error.reason}"
        cause = getattr(error, "reason", error)
        if isinstance(cause, socket.timeout):
            return f"the download stalled for {self._allowance.silence_s:g} s after {self._received:,} bytes"
        if isinstance(cause, IncompleteRead) or (isinstance(cause, ConnectionError) and self._received):
            return f"the download was cut after {self._received:,} bytes"
        return f"cannot be downloaded: {getattr(cause, 'strerror', None) or type(cause).__name__}"


def _request(url: str) -> urllib.request.Request:
    """A password in the URL becomes a header that no redirect carries on."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login:
        secret = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    return request
