"""Where servers are, and what it takes to be let in."""

import os
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from boxcar.contract.errors import InvalidInputError, UnavailableError

DEFAULT_PORTS = {"grpc": 8001, "grpcs": 8001, "http": 8000, "https": 443}
KEY_HEADER = "boxcar-key"
KEY_VARIABLE = "BOXCAR_API_KEY"


@dataclass(frozen=True)
class Access:
    api_key: str = field(repr=False)
    """Empty for none."""
    headers: Mapping[str, str] = field(repr=False)
    ca_pem: str | None

    def __post_init__(self) -> None:
        for name in self.headers:
            if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
                raise InvalidInputError(f"{name!r} cannot be the name of a header")
        for name, value in {"the key": self.api_key, **self.headers}.items():
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise InvalidInputError(f"{name} must be one line of ASCII text")

    def all_headers(self, key_prefix: str = "") -> dict[str, str]:
        key = {key_prefix + KEY_HEADER: self.api_key} if self.api_key else {}
        return {name.lower(): value for name, value in self.headers.items()} | key


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int
    path: str
    """The prefix under which a proxy serves Triton's HTTP API."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority()}{self.path}"

    @property
    def uses_tls(self) -> bool:
        return self.scheme.endswith("s")

    def authority(self, ip: str | None = None) -> str:
        host = ip or self.host
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def resolve(self) -> list[str]:
        """Every address of the host: under a headless Service, one for each pod."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UnavailableError(f"cannot find the host of {self}: {error}") from error
        return [str(address[0]) for *_, address in found]


def read_certificates(path: str | os.PathLike[str]) -> str:
    pem = Path(path).read_text(encoding="ascii", errors="ignore")  # bundles have comments in any language
    if "-----BEGIN CERTIFICATE-----" not in pem:
        raise InvalidInputError(f"{path} holds no PEM certificate")
    return pem


def parse_urls(urls: str | Iterable[str]) -> list[Url]:
    texts = urls.split(",") if isinstance(urls, str) else urls
    parsed = [_parse(text.strip()) for text in texts if text.strip()]
    if not parsed:
        raise InvalidInputError("no URL was given; one looks like grpc://localhost:8001")
    return parsed


def _parse(text: str) -> Url:
    if "@" in text:
        raise InvalidInputError(f"a server's URL takes no password; set {KEY_VARIABLE} or pass api_key")
    try:
        parts = urlsplit(text)
        if parts.scheme in DEFAULT_PORTS and parts.hostname:
            port = parts.port or DEFAULT_PORTS[parts.scheme]
            return Url(parts.scheme, parts.hostname, port, parts.path.rstrip("/"))
    except ValueError as error:
        raise InvalidInputError(f"{text!r} is not a URL: {error}") from error
    raise InvalidInputError(
        f"{text!r} must start with grpc://, grpcs://, http:// or https://, as in grpc://localhost:8001"
    )
