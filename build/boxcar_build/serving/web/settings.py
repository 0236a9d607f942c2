"""What the supervisor tells each process of the front."""

from dataclasses import dataclass, field
from pathlib import Path

from boxcar_build.serving.access import Access
from boxcar_build.serving.endpoints import Endpoints


@dataclass(frozen=True)
class Settings:
    detect_url: str
    """Where the front sends pictures."""
    health_host: str
    health_port: int
    """Triton's HTTP port."""
    grpc_scheme: str
    grpc_port: int
    """For the commands that the page writes."""
    catalog_path: str
    loopback: bool
    origins: list[str]
    """Those that `--allow-origin` names, as browsers write them."""
    api_key: str | None = field(repr=False)


def settings_for(endpoints: Endpoints, access: Access, catalog: Path, origins: list[str]) -> Settings:
    """A gRPC certificate is made out to the server's public name, so with one the front uses HTTP."""
    has_tls = bool(access.tls_files)
    return Settings(
        detect_url=endpoints.url("http", endpoints.http)
        if has_tls
        else endpoints.url("grpc", endpoints.grpc),
        health_host=endpoints.local_host,
        health_port=endpoints.http,
        grpc_scheme="grpcs" if has_tls else "grpc",
        grpc_port=endpoints.grpc,
        catalog_path=str(catalog),
        loopback=endpoints.address.is_loopback,
        origins=origins,
        api_key=access.api_key,
    )
