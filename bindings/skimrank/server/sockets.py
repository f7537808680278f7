"""The server's socket, which is bound before the model loads so that a mistake shows at once."""

import ipaddress
import socket
from typing import Any

from skimrank_engine.errors import blame


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(_resolved(host, 0)[1][0]).is_loopback


def bind(host: str, port: int) -> socket.socket:
    """It listens at once: a client waits for the moment that the server takes to start, instead of being refused."""
    family, address = _resolved(host, port)
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with blame(f"cannot serve on {host}:{port}", OSError):
        bound.bind(address)
        bound.listen()
    return bound


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    """IPv4, if the name has both."""
    with blame(f"host {host!r}", OSError, UnicodeError):
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    return family, address
