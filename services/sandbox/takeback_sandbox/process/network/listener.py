"""An HTTP server on a sandbox's loopback.

Its socket lies inside the sandbox's network and the service holds it, so no process there takes part.
"""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import h11

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network.peer import Peer

_MOST_CONNECTIONS = 256
"""Further ones wait."""
_ACCEPT_RETRY_SECONDS = 1
log = logging.getLogger(__name__)


class Listener:
    """Once it is made, only its event loop uses it. `serve` gets each client with its address, in a task of its own."""

    def __init__(self, loopback: Loopback, serve: Callable[[Peer, tuple[str, int]], Awaitable[None]]) -> None:
        self._serve = serve
        self._socket = loopback.listen()
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def start(self) -> None:
        self._start_task(self._accept())

    async def stop(self) -> None:
        await cancel(list(self._tasks))
        self._socket.close()

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _accept(self) -> None:
        while True:
            await self._room.acquire()
            try:
                connection, address = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as failure:
                log.warning("A connection from a sandbox could not be accepted: %s", failure)
                self._room.release()
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                self._start_task(self._take(connection, address))

    async def _take(self, connection: socket.socket, address: tuple[str, int]) -> None:
        try:
            client = Peer(await asyncio.open_connection(sock=connection), h11.SERVER)
            try:
                await self._serve(client, address)
                await client.finish()
            finally:
                client.abort()
        except* (OSError, h11.ProtocolError) as broken:
            log.debug("A connection from a sandbox broke: %s", broken.exceptions[0])
        finally:
            self._room.release()


async def cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
