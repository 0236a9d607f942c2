"""The address and ports that a server listens on."""

import contextlib
import errno
import ipaddress
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPConnection

from boxcar import BoxcarError, InvalidInputError


@dataclass(frozen=True)
class Endpoints:
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    grpc: int
    http: int
    metrics: int
    web: int | None = None

    @property
    def local_host(self) -> str:
        """Where a client on this machine reaches the server."""
        if self.address.is_unspecified:
            return "127.0.0.1" if self.address.version == 4 else "::1"
        return str(self.address)

    def url(self, scheme: str, port: int) -> str:
        host = self.local_host if self.address.version == 4 else f"[{self.local_host}]"
        return f"{scheme}://{host}:{port}"

    def flags(self) -> dict[str, object]:
        http, grpc = str(self.address), str(self.address)
        if self.address.version == 6:
            http, grpc = f"ipv6:{http}", f"[{grpc}]"
        return {
            "--grpc-address": grpc,
            "--grpc-port": self.grpc,
            "--http-address": http,
            "--http-port": self.http,
            "--metrics-address": http,
            "--metrics-port": self.metrics,
        }

    def connect(self, port: int, timeout_s: float = 2) -> HTTPConnection:
        return HTTPConnection(self.local_host, port, timeout=timeout_s)

    def listening(self, port: int) -> bool:
        try:
            socket.create_connection((self.local_host, port), timeout=1).close()
        except OSError:
            return False
        return True


@contextlib.contextmanager
def reserve(host: str, *, grpc: int, http: int, metrics: int, web: int | None = None) -> Iterator[Endpoints]:
    """Check the ports before anything slow is done. Port 0 asks for a free one.

    They stay bound without listening, so the kernel gives them to no one else while Triton starts.
    """
    asked = {"grpc": grpc, "http": http, "metrics": metrics} | ({} if web is None else {"web": web})
    for port in filter(None, asked.values()):
        if not 0 < port < 65536 or list(asked.values()).count(port) > 1:
            raise InvalidInputError(f"the ports must differ and be below 65536, got {asked}")
    try:
        family, _, _, _, (address, *_) = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))
    except (socket.gaierror, UnicodeError) as error:
        raise InvalidInputError(f"cannot listen on {host!r}: {error}. Give an IP address.") from error
    with contextlib.ExitStack() as stack:
        ports = {
            name: _bind(stack.enter_context(socket.socket(family)), str(address), port, name)
            for name, port in asked.items()
        }
        yield Endpoints(ipaddress.ip_address(address), **ports)


def _bind(holder: socket.socket, address: str, port: int, name: str) -> int:
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((address, port))
    except OSError as error:
        flag = "--host" if error.errno == errno.EADDRNOTAVAIL else f"--{name}-port"
        raise BoxcarError(
            f"cannot listen on port {port} of {address}: {error.strerror}. Choose another with {flag}."
        ) from error
    return int(holder.getsockname()[1])
