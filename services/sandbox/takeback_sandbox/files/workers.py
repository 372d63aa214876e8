"""Runs bulk file work in other processes, since a busy thread would slow every call in this one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason
from takeback_shared.system.worker_pool import WorkerDiedError, WorkerPool

_Returned = TypeVar("_Returned")
_BATCH = 500
_BATCHES_IN_MEMORY = 32
# Below this many paths, handing the work over costs more than doing it.
_FEW_PATHS = 300


class FileWorkers:
    def __init__(self) -> None:
        self._pool = WorkerPool("takeback_sandbox.files.worker_main")
        self._count = min(len(os.sched_getaffinity(0)), 8)
        self._threads = ThreadPoolExecutor(self._count, "file-worker")

    def call(self, paths: int, function: Callable[..., _Returned], calls: Sequence[tuple[Any, ...]]) -> list[_Returned]:
        """Calls a function with each tuple of arguments, in parallel. Together they visit about this many paths."""
        if paths < _FEW_PATHS:
            return [function(*arguments) for arguments in calls]
        sent = [self._threads.submit(self._send, function, arguments) for arguments in calls]
        try:
            return [call.result() for call in sent]
        finally:
            # Nothing may still be writing when the caller cleans up after a failure.
            wait([call for call in sent if not call.cancel()])

    def map(self, function: Callable[..., list[_Returned]], *arguments: Any, over: Sequence[Any]) -> list[_Returned]:
        """Calls `function(*arguments, batch)` for batches of items, and joins the results."""
        calls = [(*arguments, over[start : start + _BATCH]) for start in range(0, len(over), _BATCH)]
        return [result for results in self.call(len(over), function, calls) for result in results]

    def stream(
        self, function: Callable[..., list[_Returned]], *arguments: Any, over: Sequence[Any]
    ) -> Iterator[_Returned]:
        """As `map`, for results that would take much memory together. No worker runs while the caller takes them."""
        size = _BATCH * _BATCHES_IN_MEMORY
        for start in range(0, len(over), size):
            yield from self.map(function, *arguments, over=over[start : start + size])

    def share_out(self, sizes: Counter[bytes]) -> list[list[bytes]]:
        """Divides jobs of these sizes about evenly among the workers."""
        shares: list[list[bytes]] = [[] for _ in range(min(self._count, len(sizes)))]
        loads = [0] * len(shares)
        for job, size in sizes.most_common():
            lightest = loads.index(min(loads))
            shares[lightest].append(job)
            loads[lightest] += size
        return shares

    def stop_idle(self) -> None:
        """New processes start on demand."""
        self._pool.stop_idle()

    def close(self) -> None:
        self._threads.shutdown()
        self.stop_idle()

    def _send(self, function: Callable[..., _Returned], arguments: tuple[Any, ...]) -> _Returned:
        try:
            return self._pool.call(function, *arguments)
        except WorkerDiedError:
            raise UnavailableError(Reason.WORKER_DIED, "A process that reads files was killed. Try again.") from None
