"""Which sites' pages may call the front, and under which host names."""

import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from boxcar import InvalidInputError

ANY = "*"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::(\d{1,5}))?")


def parse_origin(text: str) -> str:
    """An origin as a browser sends it, from the way that people type it."""
    if text.strip() == ANY:
        return ANY
    scheme, _, rest = text.strip().lower().removesuffix("/").partition("://")
    if not re.fullmatch("[a-z][a-z0-9+.-]*", scheme) or not (host := _HOST.fullmatch(rest)):
        raise InvalidInputError(
            "--allow-origin takes a scheme and a host with no path, such as https://app.example.com "
            f"or http://localhost:5173; got {text!r}"
        )
    name, port = host.groups()
    return f"{scheme}://{name}" + (f":{port}" if port and int(port) != _DEFAULT_PORTS.get(scheme) else "")


def allows_origin(origin: str, host: str, allowed: Collection[str]) -> bool:
    """The front's own page always may. Its scheme is not compared, since a proxy may have added TLS."""
    return ANY in allowed or origin in allowed or origin.lower().partition("://")[2] == host.lower()


def allows_loopback_host(host: str, allowed: Collection[str]) -> bool:
    """Any site can point its own name at 127.0.0.1, and its pages would then pass for the front's own."""
    if not (match := _HOST.fullmatch(host.lower())):
        return False
    name = match[1].strip("[]").removesuffix(".")
    try:
        ipaddress.ip_address(name)
    except ValueError:
        named = [urlsplit(origin).hostname for origin in allowed]
        return name.rpartition(".")[2] == "localhost" or name in named
    return True
