"""The forms of a service's address, and the gRPC target that each stands for."""

from __future__ import annotations

import ipaddress
import re
from typing import NamedTuple

from takeback_shared.errors import SettingsError

_HOST_AND_PORT = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")
_DNS_PREFIX = re.compile(r"dns://[^/]*/")
# By IP version. A name has none.
_SCHEMES = {4: "ipv4:", 6: "ipv6:", None: "dns:///"}


class Target(NamedTuple):
    uri: str
    host: str
    """The name that the server's certificate must have."""


class HostAndPort(NamedTuple):
    host: str
    port: int


def split_address(address: str, setting: str) -> HostAndPort:
    match = _HOST_AND_PORT.fullmatch(address.strip())
    if match is None or int(match[2]) > 65535:
        raise SettingsError(setting, "an address is HOST:PORT or unix:PATH, without a scheme such as https://")
    return HostAndPort(match[1], int(match[2]))


def target_of(address: str, setting: str) -> Target:
    """Reads `HOST:PORT`, `dns://SERVER/HOST:PORT` or `IP:PORT,IP:PORT,…`."""
    if prefix := _DNS_PREFIX.match(address):
        return Target(address, split_address(address[prefix.end() :], setting).host)
    endpoints = [split_address(each, setting) for each in address.split(",")]
    ip_versions = {_ip_version(endpoint.host) for endpoint in endpoints}
    if len(endpoints) > 1 and ip_versions not in ({4}, {6}):
        raise SettingsError(setting, "a list is of IPv4 addresses or of IPv6 addresses; a name must stand alone")
    scheme = _SCHEMES[ip_versions.pop()]
    return Target(scheme + ",".join(f"{host}:{port}" for host, port in endpoints), endpoints[0].host)


def _ip_version(host: str) -> int | None:
    try:
        return ipaddress.ip_address(host.strip("[]")).version
    except ValueError:
        return None
