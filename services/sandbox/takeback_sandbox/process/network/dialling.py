"""Connects to a host for a step: directly, through the service's own proxy, or inside the sandbox."""

from __future__ import annotations

import asyncio
import base64
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import h11

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network.access import HostAccess, is_loopback
from takeback_sandbox.process.network.peer import Peer
from takeback_shared.contracts.hosts import Address, Host, as_address

Headers = list[tuple[bytes, bytes]]
_CONNECT_SECONDS = 30
_SECONDS_FOR_EACH_EARLIER_ADDRESS = 3


class UnreachableError(Exception):
    """A listed host did not answer. The message gives the cause."""


class Route(NamedTuple):
    peer: Peer
    proxy_headers: Headers | None = None
    """Set if the peer is a further proxy, to which each request must carry these."""


class _OwnProxy(NamedTuple):
    name: str
    port: int
    has_tls: bool
    headers: Headers


async def dial(host: Host, access: HostAccess, loopback: Loopback, *, is_tunnel: bool) -> Route:
    """Raises RefusedError or UnreachableError. A name that is not listed is never looked up."""
    if not access.lists(host):
        return await _dial_inside(host, access, loopback)
    proxy = _own_proxy(host, is_tunnel)
    try:
        addresses = access.usable(host, await resolve(host))
    except socket.gaierror as failure:
        if proxy is None:  # Behind a proxy, often only that can look names up.
            raise UnreachableError(f"its name cannot be resolved ({failure.strerror})") from None
        addresses = []
    route = await (_dial_directly(addresses, host) if proxy is None else _dial_proxy(proxy))
    try:
        access.note_contact(host)
    except BaseException:
        route.peer.abort()
        raise
    return route


async def open_tunnel(route: Route, authority: bytes) -> None:
    """Afterwards the route's peer is the host itself, also if it was a further proxy."""
    if route.proxy_headers is None:
        return
    headers = [(b"Host", authority), *route.proxy_headers]
    await route.peer.send(h11.Request(method=b"CONNECT", target=authority, headers=headers), h11.EndOfMessage())
    answer = await route.peer.receive()
    if not isinstance(answer, h11.Response) or answer.status_code >= 300:
        status = getattr(answer, "status_code", "nothing")
        raise UnreachableError(f"the sandbox service's own proxy answered {status}")


async def resolve(host: Host) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    addresses = (as_address(str(socket_address[0])) for *_, socket_address in found)
    return list(dict.fromkeys(filter(None, addresses)))


async def _dial_inside(host: Host, access: HostAccess, loopback: Loopback) -> Route:
    """Some programs send even `localhost` to a proxy."""
    connection = await asyncio.to_thread(loopback.connect, host.port or 0) if is_loopback(host) else None
    if connection is None:
        raise access.refuse_unlisted(host)
    return Route(Peer(await asyncio.open_connection(sock=connection), h11.CLIENT))


async def _dial_directly(addresses: Sequence[Address], host: Host) -> Route:
    """To the very addresses that were checked, since a second lookup could give others."""
    for address in addresses:
        seconds = _CONNECT_SECONDS if address == addresses[-1] else _SECONDS_FOR_EACH_EARLIER_ADDRESS
        try:
            streams = await asyncio.wait_for(asyncio.open_connection(str(address), host.port), seconds)
        except OSError as failure:
            cause = _cause(failure)
        else:
            return Route(Peer(streams, h11.CLIENT))
    raise UnreachableError(cause)


async def _dial_proxy(proxy: _OwnProxy) -> Route:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            streams = await asyncio.open_connection(proxy.name, proxy.port, ssl=proxy.has_tls or None)
    except OSError as failure:
        raise UnreachableError(f"the sandbox service's own proxy does not answer ({_cause(failure)})") from None
    return Route(Peer(streams, h11.CLIENT), proxy.headers)


def _own_proxy(host: Host, is_tunnel: bool) -> _OwnProxy | None:
    from urllib import request  # It takes a while to import, and most plans do without.

    settings = request.getproxies_environment()
    url = settings.get("https" if is_tunnel else "http") or settings.get("all")
    if not url or request.proxy_bypass_environment(f"{host.name}:{host.port}", settings):  # type: ignore[attr-defined]
        return None
    # The message leaves the URL out, since it may hold a password.
    unusable = UnreachableError("the sandbox service's own proxy variable is not an http:// or https:// URL")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port
    except ValueError:
        raise unusable from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise unusable
    headers = []
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode())))
    has_tls = parts.scheme == "https"
    return _OwnProxy(parts.hostname, port or (443 if has_tls else 80), has_tls, headers)


def _cause(failure: OSError) -> str:
    if isinstance(failure, ConnectionError) and failure.errno:
        return os.strerror(failure.errno)  # asyncio's own words leave the cause out.
    return failure.strerror or "no answer in time"
