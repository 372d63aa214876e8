"""Which hosts one step's processes may reach, and which they have tried to."""

from __future__ import annotations

import ipaddress
import re
import threading
from collections.abc import Iterable, Sequence

from takeback.type.v1.network_pb2 import HostContact
from takeback_shared.contracts.hosts import Address, Host

_MOST_CONTACTED = 500
_MOST_REFUSALS_KEPT = 50
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


class RefusedError(Exception):
    """Its message says why, and how to allow the host."""


class HostAccess:
    """Any thread may use it."""

    def __init__(
        self, allowed: Sequence[Host], secrets: Iterable[bytes], *, with_private_addresses: bool = False
    ) -> None:
        self._allowed = allowed
        self._with_private_addresses = with_private_addresses
        self._secrets = [re.escape(secret.decode(errors="replace")) for secret in secrets if secret]
        self._lock = threading.Lock()
        self._contacted: dict[Host, HostContact] = {}
        self._refused: dict[Host, HostContact] = {}
        self._recent: dict[Host, HostContact] = {}

    def lists(self, host: Host) -> bool:
        return host.is_among(self._allowed)

    def direct_names(self) -> list[str]:
        """Those for the sandbox's own loopback. One that is listed means the machine's, which takes the proxy."""
        listed = {host.name for host in self._allowed}
        return [name for name in _LOOPBACK_NAMES if name not in listed]

    def refuse_unlisted(self, host: Host) -> RefusedError:
        return self._refuse(host, "it is not listed", missing=host)

    def usable(self, host: Host, addresses: Sequence[Address]) -> list[Address]:
        """Those of a listed host's addresses that may be connected to. Raises RefusedError if there is none."""
        if self._with_private_addresses:
            return list(addresses)
        usable = [each for each in addresses if is_public(each) or self.lists(Host(str(each), host.port))]
        if not usable:
            cause = f"it resolves to {addresses[0]}, which is not a public address and is not listed itself"
            raise self._refuse(host, cause, missing=Host(str(addresses[0]), host.port))
        return usable

    def note_contact(self, host: Host) -> None:
        """Before anything is sent. It raises RefusedError sooner than leave a contact off the record."""
        with self._lock:
            if host not in self._contacted and len(self._contacted) >= _MOST_CONTACTED:
                raise RefusedError(f"A step may contact {_MOST_CONTACTED} hosts. Split it into several.")
            self._contacted[host] = HostContact(host=self._masked(host.name), port=host.port or 0)
            self._recent[host] = self._contacted[host]

    def take_recent(self) -> list[HostContact]:
        """Those since it was last asked, for one of a wrapped program's calls."""
        with self._lock:
            recent = list(self._recent.values())
            self._recent.clear()
        return recent

    def contacts(self) -> list[HostContact]:
        with self._lock:
            return [*self._contacted.values(), *self._refused.values()]

    def _refuse(self, host: Host, cause: str, missing: Host) -> RefusedError:
        message = f"{host} was refused, since {cause}. To allow it, add {missing} to `allow_hosts`."
        contact = HostContact(
            host=self._masked(host.name),
            port=host.port or 0,
            refused=True,
            missing_host=self._masked(str(missing)),
            message=self._masked(message),
        )
        with self._lock:
            if len(self._refused) < _MOST_REFUSALS_KEPT:
                self._refused[host] = contact
            if len(self._recent) < _MOST_REFUSALS_KEPT:
                self._recent[host] = contact
        return RefusedError(contact.message)

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(secret, "***", text, flags=re.IGNORECASE)
        return text


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if address.sixtofour:
            return is_public(address.sixtofour)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def is_loopback(host: Host) -> bool:
    return host.name in _LOOPBACK_NAMES or host.name.endswith(".localhost")
