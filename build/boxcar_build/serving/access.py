"""Who may call what, through Triton's own restricted endpoints and gRPC TLS."""

import re
import secrets
import ssl
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from boxcar import InvalidInputError
from boxcar.transport.address import KEY_HEADER

_CLOSED_HEADER = "boxcar-endpoint-closed"
_SET = re.compile(r"=(true|on|1)$", re.IGNORECASE)

ADMIN_GROUPS = {
    "model-control": "model-repository",
    "shared-memory": "shared-memory",
    "trace": "trace",
    "logging": "logging",
}
"""Triton's name for each group of endpoints that is closed beyond loopback."""
_CLOSED_ON_LOOPBACK = ("trace", "logging")
"""A proxy, or a page in the user's browser, can reach loopback, and these change what Triton records."""
_CLIENT_GROUPS = ("inference", "metadata", "model-config", "statistics")


@dataclass(frozen=True)
class Access:
    """Health is always open, for probes. With a key, all else that is not closed needs it."""

    closed: tuple[str, ...]
    tls_files: tuple[Path, Path] | None
    """The certificate chain and its private key."""
    api_key: str | None = field(repr=False)
    _lock: str = field(default_factory=secrets.token_hex, repr=False)
    """Triton cannot switch an endpoint off, so a closed one asks for this, which no client is told."""

    @property
    def secrets(self) -> list[str]:
        return [self._lock, self.api_key] if self.api_key else [self._lock]

    @property
    def supervisor_headers(self) -> dict[str, str]:
        """They open the closed endpoints."""
        return {_CLOSED_HEADER: self._lock}

    def shares_memory(self, triton_flags: Iterable[str]) -> bool:
        """Whether everyone who may infer may also use shared memory, which a user's own flags can forbid."""
        return "shared-memory" not in self.closed and not any(
            "shared-memory" in flag or (flag.startswith("--allow-client-shm") and not _SET.search(flag))
            for flag in triton_flags
        )

    def flags(self) -> list[str]:
        rules = []
        if self.closed:
            groups = [ADMIN_GROUPS[name] for name in self.closed]
            rules.append(f"{','.join(groups)}:{_CLOSED_HEADER}={self._lock}")
        if self.api_key:
            groups = [*_CLIENT_GROUPS, *(ADMIN_GROUPS[name] for name in ADMIN_GROUPS.keys() - self.closed)]
            rules.append(f"{','.join(groups)}:{KEY_HEADER}={self.api_key}")
        flags = [f"--http-restricted-api={rule}" for rule in rules]
        flags += [f"--grpc-restricted-protocol={rule}" for rule in rules]
        if self.tls_files:
            certificate, key = self.tls_files
            flags += ["--grpc-use-ssl=true", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
        return flags


def plan_access(
    *, loopback: bool, opened: Collection[str], api_key: str | None, tls: Path | None, watch: bool = False
) -> Access:
    if watch and "model-control" in opened:
        raise InvalidInputError(
            "model-control cannot be opened with --watch: Triton's load call would then run any caller's code"
        )
    for name in opened:
        if name not in ADMIN_GROUPS:
            raise InvalidInputError(f"cannot open {name!r}; choose from {', '.join(ADMIN_GROUPS)}")
    if api_key is not None and not re.fullmatch(r"[!-~]{1,512}", api_key):
        raise InvalidInputError(
            "the API key must be 1 to 512 ASCII characters without spaces, as from: openssl rand -hex 32"
        )
    closable = (*_CLOSED_ON_LOOPBACK, *["model-control"] * watch) if loopback else ADMIN_GROUPS
    closed = tuple(name for name in closable if name not in opened)
    return Access(closed, _tls_files(tls.absolute()) if tls else None, api_key)


def _tls_files(path: Path) -> tuple[Path, Path]:
    """Triton's own complaint about a bad certificate is that its port is in use, so check it here."""
    certificate, key = (path / "tls.crt", path / "tls.key") if path.is_dir() else (path, path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InvalidInputError(
            f"cannot use {path} for TLS ({error.strerror}). Give a folder with tls.crt and tls.key, or one "
            "PEM file with both. The key must match the certificate and have no password."
        ) from error
    return certificate, key
