"""Listens on each sandbox's loopback, and serves each connection with the hosts of the step that made it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network import exchange
from takeback_sandbox.process.network.access import HostAccess
from takeback_sandbox.process.network.listener import Listener, cancel
from takeback_sandbox.process.network.peer import Peer

_LOOKUP_THREADS = 32
_UNKNOWN_CLIENT = "The proxy cannot tell which step this process belongs to, so it may reach no host."


class HostProxy:
    """One thread serves all sandboxes. It is started for the first step that needs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._listeners: dict[Loopback, _StepsListener] = {}

    @contextmanager
    def serving(
        self, loopback: Loopback, tag: int, access: HostAccess, *, is_shared: bool
    ) -> Iterator[dict[str, bytes]]:
        """Serves the command with this tag, and yields the variables that tell it so. Leaving cuts its connections."""
        steps = self._listeners.get(loopback) or self._listen(loopback, is_shared)
        self._run(steps.admit(tag, access))
        try:
            url = f"http://127.0.0.1:{steps.listener.port}"
            variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(access.direct_names())}
            yield {spelling: value.encode() for name, value in variables.items() for spelling in (name, name.upper())}
        finally:
            self._run(steps.dismiss(tag))

    @contextmanager
    def listening(self, loopback: Loopback, serve: Callable[[Peer], Awaitable[None]]) -> Iterator[int]:
        """Runs another server on the same thread, and yields its port. Leaving cuts its connections."""
        listener = Listener(loopback, lambda client, _address: serve(client))
        self._run(listener.start())
        try:
            yield listener.port
        finally:
            self._run(listener.stop())

    def close(self) -> None:
        """After all sandboxes are closed."""
        if self._running is not None:
            loop, thread = self._running
            self._running = None
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _listen(self, loopback: Loopback, is_shared: bool) -> _StepsListener:
        steps = _StepsListener(loopback, is_shared)
        self._run(steps.listener.start())
        self._listeners[loopback] = steps
        loopback.on_close(lambda: self._run(self._listeners.pop(loopback).listener.stop()))
        return steps

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(ThreadPoolExecutor(_LOOKUP_THREADS, "proxy-lookup"))
                self._running = (loop, threading.Thread(target=loop.run_forever, name="proxy", daemon=True))
                self._running[1].start()
            loop, _ = self._running
        asyncio.run_coroutine_threadsafe(work, loop).result()


class _StepsListener:
    """Once it is made, only the proxy's thread uses it."""

    def __init__(self, loopback: Loopback, is_shared: bool) -> None:
        self.listener = Listener(loopback, self._serve)
        self._loopback = loopback
        self._is_shared = is_shared
        self._access_by_tag: dict[int, HostAccess] = {}
        self._tag_by_task: dict[asyncio.Task[None], int] = {}

    async def admit(self, tag: int, access: HostAccess) -> None:
        self._access_by_tag[tag] = access

    async def dismiss(self, tag: int) -> None:
        del self._access_by_tag[tag]
        await cancel([task for task, its_tag in self._tag_by_task.items() if its_tag == tag])

    async def _serve(self, client: Peer, address: tuple[str, int]) -> None:
        if access := await self._identify(address):
            await exchange.serve(client, access, self._loopback)
        else:
            await exchange.decline(client, 403, _UNKNOWN_CLIENT)

    async def _identify(self, address: tuple[str, int]) -> HostAccess | None:
        """Marks the present task as the step's, so that it ends with that."""
        if self._is_shared:
            tag = await asyncio.to_thread(self._loopback.tag_of_client, address, self.listener.port)
        else:
            tag = next(iter(self._access_by_tag), 0)
        task = asyncio.current_task()
        assert task is not None
        self._tag_by_task[task] = tag
        task.add_done_callback(self._tag_by_task.pop)
        return self._access_by_tag.get(tag)
