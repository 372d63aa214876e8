"""Serves a model's API on the sandbox's loopback, and adds the key on the way out, so that no tool ever sees it."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress
from dataclasses import dataclass

import h11

from takeback.type.v1.program_pb2 import Model
from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.masking import SecretMasker
from takeback_sandbox.process.network.access import HostAccess, RefusedError
from takeback_sandbox.process.network.dialling import Headers, Route, UnreachableError, dial, open_tunnel
from takeback_sandbox.process.network.exchange import CLOSE, decline, end_to_end
from takeback_sandbox.process.network.peer import Peer
from takeback_sandbox.programs.boundaries import Boundaries
from takeback_sandbox.programs.model_request import Turn, is_allowed_path
from takeback_shared.contracts.programs import ModelAddress

_MOST_BODY_BYTES = 64 << 20
_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
_SET_ANEW = (b"content-length", b"transfer-encoding", b"accept-encoding", b"expect")


@dataclass(frozen=True)
class Upstream:
    model: Model
    address: ModelAddress
    key: bytes
    access: HostAccess
    tls: ssl.SSLContext | None

    def key_headers(self) -> Headers:
        name = (self.model.key_header or "Authorization").encode()
        if not self.key:
            return []
        return [(name, b"Bearer " + self.key if name.lower() == b"authorization" else self.key)]


class Gateway:
    """For one model of one program. It runs on the proxy's thread."""

    def __init__(self, upstream: Upstream, loopback: Loopback, boundaries: Boundaries) -> None:
        self._upstream = upstream
        self._loopback = loopback
        self._boundaries = boundaries

    async def serve(self, client: Peer) -> None:
        """One request."""
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        path = request.target.decode().partition("?")[0]
        patterns = self._upstream.model.paths
        if not is_allowed_path(path, patterns):
            await decline(client, 403, f"The gateway passes on only {', '.join(patterns)}.")
            return
        body = await _read_body(client)
        if body is None:
            await decline(client, 413, f"The gateway takes requests of up to {_MOST_BODY_BYTES >> 20} MiB.")
            return
        turn = await asyncio.to_thread(Turn.of, path, body)
        if turn and turn.is_aside and self._boundaries.hooks_fired:
            turn = None
        if turn and (news := await self._wait_at_boundary()):
            body = await asyncio.to_thread(turn.body_with, f"Takeback: {news}")
        try:
            await self._pass_on(client, request, body, is_turn=turn is not None)
        except (RefusedError, UnreachableError, h11.ProtocolError, OSError) as failure:
            if client.http.our_state is not h11.SEND_RESPONSE:
                raise ConnectionAbortedError from failure
            cause = str(failure).removesuffix(".")
            await decline(client, 502, f"The model at {self._upstream.address.host} could not be reached: {cause}.")

    async def _wait_at_boundary(self) -> str:
        loop = asyncio.get_running_loop()
        news: asyncio.Queue[str] = asyncio.Queue()

        def go_on(text: str) -> None:
            loop.call_soon_threadsafe(news.put_nowait, text)

        self._boundaries.call_model(go_on)
        return await news.get()

    async def _pass_on(self, client: Peer, request: h11.Request, body: bytes, *, is_turn: bool) -> None:
        upstream = self._upstream
        route = await dial(upstream.address.host, upstream.access, self._loopback, is_tunnel=upstream.tls is not None)
        try:
            await self._send(route, request, body)
            # A program that hangs up, as on Escape, must not go on paying for an answer.
            async with asyncio.TaskGroup() as tasks:
                copying = tasks.create_task(self._copy_response(route.peer, client, is_turn))
                watching = tasks.create_task(client.wait_until_closed())
                copying.add_done_callback(lambda _: watching.cancel())
                watching.add_done_callback(lambda _: copying.cancel())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            route.peer.abort()

    async def _send(self, route: Route, request: h11.Request, body: bytes) -> None:
        upstream = self._upstream
        address = upstream.address
        left_out = (*_KEY_HEADERS, *_SET_ANEW, upstream.model.key_header.lower().encode())
        headers = [(b"Host", address.authority.encode())]
        headers += [(name, value) for name, value in end_to_end(request) if name.lower() not in left_out]
        # Uncompressed, so that the key can be masked in an answer that repeats it.
        headers += [(b"Accept-Encoding", b"identity"), (b"Content-Length", b"%d" % len(body)), CLOSE]
        headers += upstream.key_headers()
        target = address.path.encode() + request.target
        if upstream.tls is not None:
            await open_tunnel(route, str(address.host).encode())
            await route.peer.start_tls(upstream.tls, address.host.name)
        elif route.proxy_headers is not None:
            headers += route.proxy_headers
            target = b"http://" + address.authority.encode() + target
        head = h11.Request(method=request.method, target=target, headers=headers)
        with suppress(OSError):  # If the server has stopped reading, its answer says why.
            await route.peer.send(head, h11.Data(body), h11.EndOfMessage())

    async def _copy_response(self, server: Peer, client: Peer, is_turn: bool) -> None:
        key = self._upstream.key
        masker = SecretMasker([key])
        while server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await server.receive()
            if isinstance(event, h11.Response):
                if is_turn and event.status_code < 300:
                    self._boundaries.answered_turns += 1
                headers = [
                    (name, value)
                    for name, value in end_to_end(event)
                    if name.lower() not in _SET_ANEW and not (key and key in value)
                ]
                await client.send(h11.Response(status_code=event.status_code, headers=[*headers, CLOSE]))
            elif isinstance(event, h11.Data):
                await _send_data(client, masker.mask(bytes(event.data)))
        await _send_data(client, masker.finish())
        await client.send(h11.EndOfMessage())


async def _read_body(client: Peer) -> bytes | None:
    """None if it is too large."""
    if client.http.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    body = bytearray()
    while isinstance(event := await client.receive(), h11.Data):
        body += event.data
        if len(body) > _MOST_BODY_BYTES:
            return None
    return bytes(body)


async def _send_data(client: Peer, data: bytes) -> None:
    if data:
        await client.send(h11.Data(data))
