"""HOST:PORT addresses: reading them, and finding out whether one can be listened on."""

import errno
import os
import re
import socket
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address

import psutil

from protos.errors import InputError

_HOST_AND_PORT = re.compile(r"(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[\da-fA-F:.]+)\]):(?P<port>\d{1,5})", re.ASCII)


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, origin: str = "") -> "Address":
        if match := _HOST_AND_PORT.fullmatch(text.strip()):
            address = cls(match["name"] or match["ipv6"], int(match["port"]))
            if address.port <= 65535 and (match["name"] or isinstance(address._ip, IPv6Address)):
                return address
        raise InputError(
            f"{origin}{text!r} is not an address. Give HOST:PORT with a port up to 65535, "
            "such as 127.0.0.1:50051 or [::1]:50051."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def loopback(self) -> bool:
        """No name but localhost counts, since what a name resolves to can change."""
        return self._ip.is_loopback if self._ip else self.host.lower() == "localhost"

    def for_binding(self) -> "Address":
        """gRPC binds localhost to two addresses, and is content if another server holds one of them."""
        return replace(self, host="127.0.0.1") if self.host.lower() == "localhost" else self

    def for_dialling(self) -> "Address":
        """Where clients reach a server that listens here: for a wildcard, an address of this machine."""
        return replace(self, host=_own_host()) if self._ip and self._ip.is_unspecified else self

    @property
    def _ip(self) -> IPv4Address | IPv6Address | None:
        try:
            return ip_address(self.host)
        except ValueError:
            return None


def check_address_free(address: str) -> None:
    """Raises InputError, with the system's reason, unless a server could listen there now."""
    wanted = Address.parse(address).for_binding()
    try:
        family, kind, _, _, target = socket.getaddrinfo(wanted.host, wanted.port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            # As gRPC does, so that an ended server's closing connections do not count as a use.
            # On Windows the same option would share a port that is in use.
            if os.name != "nt":
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(target)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            remedy = "Choose another port, or port 0 for any free one."
        else:
            remedy = "Give an address of this machine, or 0.0.0.0 for all of them."
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot listen on {address}: {reason}. {remedy}") from None


def _own_host() -> str:
    """Reads the interfaces, so that it asks no name server and contacts nothing."""
    up = {name for name, link in psutil.net_if_stats().items() if link.isup}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if name in up and entry.family == socket.AF_INET:
                ip = IPv4Address(entry.address)
                if not (ip.is_loopback or ip.is_link_local):
                    return entry.address
    return "127.0.0.1"
