"""Host and Origin checks, against cross-site request forgery (CSRF) and DNS rebinding."""

import functools
import ipaddress
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from lit_seq.errors import require

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class AllowedHosts:
    """The host names that the server accepts in a request's `Host` and `Origin` headers.

    The `Origin` check stops another site from posting a form here (CSRF). The `Host` check stops it from pointing
    its own name at this machine (DNS rebinding).

    Args:
        host: The name or the address that the server listens on.
        allowed: Additional host names to accept, such as a reverse proxy's.
    """

    def __init__(self, host: str, allowed: Sequence[str]) -> None:
        require(not isinstance(allowed, str), "allow_host must be a list. For one name, pass [name].")
        for name in allowed:
            is_name = _host_name(name) and "*" not in name
            require(is_name, f"--allow-host {name} is no host's name. Give one such as translate.example.org.")
        self._allowed = set(map(_host_name, allowed))
        is_loopback = host.lower() == "localhost" or (_is_address(host) and ipaddress.ip_address(host).is_loopback)
        self._is_open = not is_loopback
        self._names = {*_LOOPBACK, host.lower(), *self._allowed}
        if self._is_open:
            machine = socket.gethostname().lower()
            self._names |= {machine, f"{machine}.local"}

    def refusal(self, host: str | None, origin: str | None) -> str | None:
        """Return the reason to reject a request with these headers, or None to accept it."""
        advice = "To allow it, start the server with --allow-host NAME, or with --api-key."
        name = _host_name(host or "localhost")  # only browsers matter here, and they always send it
        if name not in self._names and not (self._is_open and _is_address(name)):  # an address cannot be rebound
            return f"This server does not answer as {name[:100]!r}. {advice}"
        is_own_page = origin is None or origin.partition("://")[2].lower() == (host or "").lower()
        if not is_own_page and _host_name(str(origin)) not in self._allowed:
            return f"This server does not answer pages of {str(origin)[:100]!r}. {advice}"
        return None


@functools.lru_cache(maxsize=16)
def _host_name(value: str) -> str:
    """Return the name in a URL or a `Host` header, without its port. It is empty if there is none."""
    if _is_address(value):
        return value.lower()
    try:
        return (urlsplit(value if "://" in value else f"//{value}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
