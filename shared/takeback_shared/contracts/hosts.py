"""Hosts as `allow_hosts` names them, and the record of those that a step has tried to reach."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from takeback.type.v1.network_pb2 import HostContact

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

MAX_ALLOWED_HOSTS = 200
HOST_PATTERN = r"(\*\.)?([A-Za-z0-9_][A-Za-z0-9_.-]{0,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::([0-9]{1,5}))?"
_ADVICE = (
    "Give a name or an address with no scheme or path, such as example.org, *.example.com, 10.0.0.5:8080 or [::1]:80"
)


class Host(NamedTuple):
    """A host, or all those below a name. Each has one spelling."""

    name: str
    port: int | None = None
    """None for any."""
    is_wildcard: bool = False

    @classmethod
    def parse(cls, text: str) -> Host:
        """Raises ValueError with what is wrong, and what to give instead."""
        found = re.fullmatch(HOST_PATTERN, text)
        if found is None:
            raise ValueError(f"{text[:300]!r} is not a host. {_ADVICE}")
        wildcard, name, port = found.groups()
        if port and not 0 < int(port) <= 65535:
            raise ValueError(f"{text!r} has no valid port. Give one from 1 to 65535, or none")
        host = cls.named(name, int(port) if port else None)
        address = as_address(host.name)
        is_valid_name = not name.startswith("[") and all(0 < len(label) < 64 for label in host.name.split("."))
        if (address and wildcard) or not (address or is_valid_name):
            raise ValueError(f"{text!r} is not a host. {_ADVICE}")
        return host._replace(is_wildcard=bool(wildcard))

    @classmethod
    def named(cls, name: str, port: int | None) -> Host:
        """One host, by a name that is taken to be valid."""
        bare = name.strip("[]").removesuffix(".").lower()
        return cls(str(as_address(bare) or bare), port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return ("*." if self.is_wildcard else "") + name + (f":{self.port}" if self.port else "")

    def covers(self, other: Host) -> bool:
        if self.port not in (None, other.port):
            return False
        if self.name == other.name:
            return self.is_wildcard == other.is_wildcard
        return self.is_wildcard and other.name.endswith(f".{self.name}") and as_address(other.name) is None

    def is_among(self, listed: Iterable[Host]) -> bool:
        return any(each.covers(self) for each in listed)


def as_address(name: str) -> Address | None:
    """An IPv4 address that is written as IPv6 comes back as IPv4."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def parse_hosts(texts: Sequence[str]) -> list[Host]:
    """Raises ValueError, as `Host.parse` does."""
    if len(texts) > MAX_ALLOWED_HOSTS:
        raise ValueError(f"there are more than {MAX_ALLOWED_HOSTS} hosts. Name several at once, as in *.example.com")
    return [Host.parse(text) for text in texts]


def contact_label(contact: HostContact) -> str:
    return str(Host(contact.host, contact.port))


def contacted(contacts: Iterable[HostContact]) -> list[str]:
    return [contact_label(each) for each in contacts if not each.refused]


def refused(contacts: Iterable[HostContact]) -> list[HostContact]:
    return [each for each in contacts if each.refused]
