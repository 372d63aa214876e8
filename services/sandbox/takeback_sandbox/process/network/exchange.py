"""Serves one connection to the proxy: a CONNECT and its tunnel, or one plain HTTP request.

No second request is read, so none can pass to a host that was checked for the first.
"""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple

import h11

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network.access import HostAccess, RefusedError
from takeback_sandbox.process.network.dialling import Headers, Route, UnreachableError, dial, open_tunnel
from takeback_sandbox.process.network.peer import Peer
from takeback_shared.contracts.hosts import Host

_HTTP_URL = re.compile(rb"http://(?:[^/?#]*@)?([^/?#@]+)([^#]*)", re.IGNORECASE)
_FOR_ONE_HOP = (b"connection", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade")
CLOSE = (b"Connection", b"close")
_LINGER_SECONDS = 2


class _Target(NamedTuple):
    host: Host
    authority: bytes
    """As a Host header gives it."""
    path: bytes


async def serve(client: Peer, access: HostAccess, loopback: Loopback) -> None:
    try:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        target = _target_of(request)
    except (h11.RemoteProtocolError, ValueError):
        await decline(client, 400, "The proxy takes CONNECT HOST:PORT, or a request for a whole http:// URL.")
        return
    is_tunnel = request.method == b"CONNECT"
    try:
        route = await dial(target.host, access, loopback, is_tunnel=is_tunnel)
        try:
            await (_tunnel(client, route, target) if is_tunnel else _pass_on(client, route, target, request))
        finally:
            route.peer.abort()
    except RefusedError as refusal:
        await decline(client, 403, str(refusal))
    except (UnreachableError, h11.ProtocolError, OSError) as failure:
        if client.http.our_state is not h11.SEND_RESPONSE:
            raise
        await decline(client, 502, f"{target.host} could not be reached: {failure}.")


async def decline(client: Peer, status: int, message: str) -> None:
    """Of an answer to CONNECT, programs show at most the reason phrase, so that has the message too."""
    text = f"takeback: {' '.join(message.split())}".encode("ascii", "replace")
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % (len(text) + 1)), CLOSE]
    await client.send(h11.Response(status_code=status, reason=text, headers=headers))
    with suppress(h11.LocalProtocolError):  # The answer to HEAD has no body.
        await client.send(h11.Data(text + b"\n"), h11.EndOfMessage())
    # Closing on a request that is unread would reset the connection, and lose the answer.
    with suppress(TimeoutError, h11.RemoteProtocolError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while client.http.their_state in (h11.IDLE, h11.SEND_BODY):
                await client.receive()


def _target_of(request: h11.Request) -> _Target:
    if request.method == b"CONNECT":
        host = Host.parse(request.target.decode())
        path = b""
        port = host.port
    elif found := _HTTP_URL.fullmatch(request.target):
        host = Host.parse(found[1].decode())
        path = found[2] if found[2].startswith(b"/") else b"/" + found[2]
        port = host.port or 80
    else:
        raise ValueError("no host")
    if host.is_wildcard or port is None:
        raise ValueError("not one host and port")
    return _Target(Host(host.name, port), str(host).encode(), path)


async def _tunnel(client: Peer, route: Route, target: _Target) -> None:
    server = route.peer
    await open_tunnel(route, target.authority)
    await client.send(h11.Response(status_code=200, reason=b"Connected", headers=[]))
    async with asyncio.TaskGroup() as directions:
        directions.create_task(client.copy_to(server))
        directions.create_task(server.copy_to(client))
    await server.finish()


async def _pass_on(client: Peer, route: Route, target: _Target, request: h11.Request) -> None:
    server = route.peer
    headers = [(b"Host", target.authority), *end_to_end(request), *(route.proxy_headers or ()), CLOSE]
    where = target.path if route.proxy_headers is None else b"http://" + target.authority + target.path
    await server.send(h11.Request(method=request.method, target=where, headers=headers))
    # A server may answer before it has the whole body, and may have to before it gets any.
    upload = asyncio.create_task(_copy_request_body(client, server))
    try:
        await _copy_response(server, client)
    finally:
        upload.cancel()


async def _copy_request_body(client: Peer, server: Peer) -> None:
    with suppress(OSError):  # If the server has stopped reading, its answer says why.
        try:
            while client.http.their_state is h11.SEND_BODY:
                await server.send(await client.receive())
        except h11.ProtocolError:
            server.abort()


async def _copy_response(server: Peer, client: Peer) -> None:
    while server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        event = await server.receive()
        if isinstance(event, h11.Response):
            headers = [*end_to_end(event), CLOSE]
            event = h11.Response(status_code=event.status_code, reason=event.reason, headers=headers)
        elif isinstance(event, h11.InformationalResponse):
            event = h11.InformationalResponse(status_code=event.status_code, headers=end_to_end(event))
        await client.send(event)


def end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """With both a length and chunks, the next reader might find the body's end elsewhere, so the length goes."""
    left_out = list(_FOR_ONE_HOP)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        left_out.append(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in left_out]
