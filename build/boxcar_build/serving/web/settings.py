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
    catalog_path: str
    loopback: bool
    origins: list[str]
    """Those that `--allow-origin` names, as browsers write them."""
    api_key: str | None = field(repr=False)


def settings_for(endpoints: Endpoints, access: Access, catalog: Path, origins: list[str]) -> Settings:
    """A gRPC certificate is made out to the server's public name, so with one the front uses HTTP."""
    url = endpoints.url("http", endpoints.http) if access.tls_files else endpoints.url("grpc", endpoints.grpc)
    loopback = endpoints.address.is_loopback
    return Settings(
        url, endpoints.local_host, endpoints.http, str(catalog), loopback, origins, access.api_key
    )
