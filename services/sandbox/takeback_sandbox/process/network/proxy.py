"""Listens on each sandbox's loopback, and serves each connection with the hosts of the step that made it.

The listening socket lies inside the sandbox's network and the service holds it, so no process there takes part.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import h11

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network import exchange
from takeback_sandbox.process.network.access import HostAccess
from takeback_sandbox.process.network.peer import Peer

_MOST_CONNECTIONS = 256
"""For one sandbox. Further ones wait."""
_LOOKUP_THREADS = 32
_ACCEPT_RETRY_SECONDS = 1
_UNKNOWN_CLIENT = "The proxy cannot tell which step this process belongs to, so it may reach no host."
log = logging.getLogger(__name__)


class HostProxy:
    """One thread serves all sandboxes. It is started for the first step that needs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._listeners: dict[Loopback, _Listener] = {}

    @contextmanager
    def serving(
        self, loopback: Loopback, tag: int, access: HostAccess, *, is_shared: bool
    ) -> Iterator[dict[str, bytes]]:
        """Serves the command with this tag, and yields the variables that tell it so. Leaving cuts its connections."""
        listener = self._listeners.get(loopback) or self._listen(loopback, is_shared)
        self._run(listener.admit(tag, access))
        try:
            url = f"http://127.0.0.1:{listener.port}"
            variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(access.direct_names())}
            yield {spelling: value.encode() for name, value in variables.items() for spelling in (name, name.upper())}
        finally:
            self._run(listener.dismiss(tag))

    def close(self) -> None:
        """After all sandboxes are closed."""
        if self._running is not None:
            loop, thread = self._running
            self._running = None
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _listen(self, loopback: Loopback, is_shared: bool) -> _Listener:
        listener = _Listener(loopback, is_shared)
        self._run(listener.start())
        self._listeners[loopback] = listener
        loopback.on_close(lambda: self._run(self._listeners.pop(loopback).stop()))
        return listener

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(ThreadPoolExecutor(_LOOKUP_THREADS, "proxy-lookup"))
                self._running = (loop, threading.Thread(target=loop.run_forever, name="proxy", daemon=True))
                self._running[1].start()
            loop, _ = self._running
        asyncio.run_coroutine_threadsafe(work, loop).result()


class _Listener:
    """Once it is made, only the proxy's thread uses it."""

    def __init__(self, loopback: Loopback, is_shared: bool) -> None:
        self._loopback = loopback
        self._is_shared = is_shared
        self._socket = loopback.listen()
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._access_by_tag: dict[int, HostAccess] = {}
        self._tag_by_task: dict[asyncio.Task[None], int | None] = {}
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def start(self) -> None:
        self._start_task(self._accept())

    async def admit(self, tag: int, access: HostAccess) -> None:
        self._access_by_tag[tag] = access

    async def dismiss(self, tag: int) -> None:
        del self._access_by_tag[tag]
        await _cancel([task for task, its_tag in self._tag_by_task.items() if its_tag == tag])

    async def stop(self) -> None:
        await _cancel(list(self._tag_by_task))
        self._socket.close()

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tag_by_task[task] = None
        task.add_done_callback(self._tag_by_task.pop)

    async def _accept(self) -> None:
        while True:
            await self._room.acquire()
            try:
                connection, address = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as failure:
                log.warning("The proxy could not accept a connection: %s", failure)
                self._room.release()
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                self._start_task(self._serve(connection, address))

    async def _serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        try:
            client = Peer(await asyncio.open_connection(sock=connection), h11.SERVER)
            try:
                if access := await self._identify(address):
                    await exchange.serve(client, access, self._loopback)
                else:
                    await exchange.decline(client, 403, _UNKNOWN_CLIENT)
                await client.finish()
            finally:
                client.abort()
        except* (OSError, h11.ProtocolError) as broken:
            log.debug("A connection through the proxy broke: %s", broken.exceptions[0])
        finally:
            self._room.release()

    async def _identify(self, address: tuple[str, int]) -> HostAccess | None:
        """Marks the present task as the step's, so that it ends with that."""
        if self._is_shared:
            tag = await asyncio.to_thread(self._loopback.tag_of_client, address, self.port)
        else:
            tag = next(iter(self._access_by_tag), 0)
        task = asyncio.current_task()
        assert task is not None
        self._tag_by_task[task] = tag
        return self._access_by_tag.get(tag)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
