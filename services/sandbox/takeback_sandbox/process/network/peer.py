"""One end of a connection that the proxy serves or has made, spoken to in HTTP or as a tunnel."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress

import h11

_PIECE_BYTES = 256 << 10
_MOST_HEAD_BYTES = 128 << 10


class Peer:
    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], our_role: type[h11.CLIENT | h11.SERVER]
    ) -> None:
        self._reader, self._writer = streams
        self.http = h11.Connection(our_role, max_incomplete_event_size=_MOST_HEAD_BYTES)

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            if event is h11.PAUSED:
                raise h11.RemoteProtocolError("it has left HTTP")
            self.http.receive_data(await self._reader.read(_PIECE_BYTES))
        return event

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self._writer.write(self.http.send(event) or b"")
        await self._writer.drain()

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        """As a client. HTTP starts anew inside it."""
        await self._writer.start_tls(context, server_hostname=name)
        self.http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MOST_HEAD_BYTES)

    async def wait_until_closed(self) -> None:
        """Whatever it still sends is dropped."""
        with suppress(OSError):
            while await self._reader.read(_PIECE_BYTES):
                pass

    async def copy_to(self, other: Peer) -> None:
        """All that follows the HTTP that was read, and then its end. The other direction stays open."""
        data, _ = self.http.trailing_data
        other._writer.write(data)
        while data := await self._reader.read(_PIECE_BYTES):
            other._writer.write(data)
            await other._writer.drain()
        if other._writer.can_write_eof():
            other._writer.write_eof()

    async def finish(self) -> None:
        """Returns once all that was sent has left."""
        self._writer.close()
        await self._writer.wait_closed()

    def abort(self) -> None:
        self._writer.transport.abort()
